//! The refusal cache that [`limiter_common::cache`] describes. It comes before lists, bans and matching.
//!
//! An entry says that no list names a source, that a certain rule is the first to match it, and that
//! the rule refuses it. Its tag covers everything about a packet on which those depend.

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{
    cache::{HORIZON, WAYS, entry, is_live},
    counters::Verdict as RuleVerdict,
    hash::{SPREAD, place},
    heavy::Spot,
    rule::{Action, Rule, RuleSet},
    state::{Address, Family},
    time::{Moment, Span},
};

use super::{
    context::{Context, LastHit, Probe},
    count, keys, matching,
    verdict::Verdict,
};
use crate::{
    clock,
    policy::{self, settings},
    raw::{atomic::Word, bounds::opaque, maps::MAPPABLE},
    signals::signals,
    wire::packet::Packet,
};

#[map]
static CACHE: Array<[Word; WAYS]> = Array::with_max_entries(1, MAPPABLE);

#[inline(always)]
pub fn look_up(packet: &Packet, context: &mut Context) -> Verdict {
    let (epoch, last) = (signals().cache_epoch.get(), &context.last_hit);
    let [first, second] = packet.source.0;
    if last.source.0[0] == first
        && (last.source.0[1], last.shape, last.epoch) == (second, shape(packet), epoch)
        && !packet.is_fragment()
        && read_clock(last.in_jiffies) < last.until
    {
        let key = (&last.key, Some(last.spot));
        count::ruling(last.slot, RuleVerdict::Dropped, key, packet, &mut context.counters);
        return Verdict::Refused;
    }
    core::hint::cold_path();
    search(packet, epoch, context)
}

/// Whether the refusal that was just found is sure to hold for longer than `span`.
#[inline(always)]
pub fn last_hit_outlasts(span: Span, context: &Context) -> bool {
    let LastHit { until, in_jiffies, .. } = context.last_hit;
    in_jiffies && until.saturating_sub(clock::jiffies()).wrapping_mul(settings().jiffy.0) > span.0
}

#[inline(always)]
fn shape(packet: &Packet) -> u64 {
    let length = if settings().weighs_packets { packet.length } else { 0 };
    let kind = (packet.kind as u64) << 1 | packet.family.index() as u64;
    u64::from(length) << 40 | u64::from(packet.segments) << 21 | kind << 16 | u64::from(packet.port)
}

#[inline(always)]
fn read_clock(in_jiffies: bool) -> u64 {
    if in_jiffies { clock::jiffies() } else { clock::now().0 }
}

#[inline(always)]
fn search(packet: &Packet, epoch: u64, context: &mut Context) -> Verdict {
    let rules = matching::by_kind_and_port(packet);
    let likely = (rules & settings().cached_rules).only_first();
    if likely.is_empty() || packet.is_fragment() || !packet.kind.shows_port() {
        return skip(context);
    }
    let slot = likely.first();
    let (rule, source) = (policy::rule(slot), hash_source(packet));
    let units = keys::units(rule, packet);
    let tag = source.wrapping_add(epoch).wrapping_add(hash_the_rest(packet, rules, units));
    let way = place(source, context.working_set.ways);
    let Some(line) = CACHE.get(way / WAYS as u32) else { return skip(context) };
    // Read first, because the fine clock waits for every earlier load.
    let own = line[way as usize % WAYS].get();
    let in_jiffies = rule.cache_clock.in_jiffies;
    let reading = read_clock(in_jiffies);
    let step = rule.cache_clock.step(reading);
    if !is_live(own, tag, step) {
        core::hint::cold_path();
        if !line.iter().any(|word| is_live(word.get(), tag, step)) {
            context.probe = Probe { rule: likely, tag, reading, way };
            context.now = if in_jiffies { Moment::UNSET } else { Moment(reading) };
            return Verdict::Undecided;
        }
    }
    let key = keys::key_by_source(rule, packet);
    let (spot, is_dropped) =
        (Spot::of(&key, &settings().seeds), !settings().answers || rule.action == Action::Drop);
    // The shape leaves out the destination.
    let may_repeat =
        is_dropped && is_live(own, tag, step) && settings().rules_by_destination.is_empty();
    let until = if may_repeat { rule.cache_clock.start_of(own.wrapping_sub(tag)) } else { 0 };
    let (source, shape) = (packet.source, shape(packet));
    context.last_hit = LastHit { source, shape, epoch, until, slot, in_jiffies, spot, key };
    let key = (&context.last_hit.key, Some(spot));
    if is_dropped {
        count::ruling(slot, RuleVerdict::Dropped, key, packet, &mut context.counters);
        return Verdict::Refused;
    }
    core::hint::cold_path();
    count::ruling(slot, RuleVerdict::Rejected, key, packet, &mut context.counters);
    (context.rules, context.now) = (likely, Moment::UNSET);
    Verdict::Rejected
}

#[inline(always)]
fn skip(context: &mut Context) -> Verdict {
    core::hint::cold_path();
    (context.probe.rule, context.now) = (RuleSet::NONE, Moment::UNSET);
    Verdict::Undecided
}

/// Of as many bits as any list, ban or rule could tell apart.
#[inline(always)]
fn hash_source(&Packet { source, family, .. }: &Packet) -> u64 {
    let is_translated = family == Family::V6 && source.is_near_nat64();
    let all = if is_translated { u64::MAX } else { signals().has_listings[family.index()].get() };
    let mask = Address(settings().cache_masks[family.index()].0.map(|mask| mask | all));
    settings().seeds.hash(source.masked(mask), family)
}

#[inline(always)]
fn hash_the_rest(packet: &Packet, rules: RuleSet, units: u32) -> u64 {
    let seeds = &settings().seeds;
    let mut hash = seeds.mix(settings().cache_salt, rules.0);
    if !settings().rules_by_destination.is_empty() {
        core::hint::cold_path();
        hash = seeds.mix(hash, seeds.hash(packet.destination, packet.family));
    }
    // A refusal says nothing about a smaller charge, or about a port that a ban may name.
    let port = if signals().port_sets.get() == 0 { 0 } else { u64::from(packet.port) };
    hash.wrapping_add((u64::from(units) << 16 | port).wrapping_mul(seeds.other[1]))
}

/// Each word stands alone, so CPUs that race here can lose an entry but not forge one.
#[inline(always)]
pub fn note_refusal(rule: &Rule, until: Moment, context: &mut Context) {
    let Probe { rule: likely, tag, reading, way } = context.probe;
    if likely != context.rules.only_first() || likely != context.matched.only_first() {
        return;
    }
    let (clock, now) = (rule.cache_clock, context.now);
    let last_step = clock.last_step(reading, now, until, settings().jiffy);
    let line = CACHE.get(way / WAYS as u32).filter(|_| last_step > clock.step(reading));
    let Some(line) = line else { return };
    let own = &line[opaque(way.into()) as usize % WAYS];
    let former = own.get();
    if former != 0 && former.wrapping_sub(tag) > last_step + HORIZON {
        // Another key's entry cannot be told from a spent one. Replacing one at random, and not the
        // oldest, keeps most of a line useful when its keys outnumber its ways.
        let unused = line.iter().find(|word| word.get() == 0);
        unused.unwrap_or(&line[(now.0.wrapping_mul(SPREAD) >> 32) as usize % WAYS]).set(former);
    }
    own.set(entry(tag, last_step));
    context.working_set.note_entry(now, context.counters.totals.seen, settings().cache_ways);
}
