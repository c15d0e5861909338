//! The refusal cache that [`limiter_common::cache`] describes. It comes before lists, bans and matching.
//!
//! An entry says three things: no list names a source, a certain rule is the first to match it, and that
//! rule refuses it. The entry's tag covers everything about a packet on which those depend.
//!
//! Ordering: whoever changes a list or gives tokens back changes the epoch afterwards, by an atomic. A
//! search reads the epoch before any list or bucket, so a stale refusal never gets a new epoch. An entry is
//! one word, and the rest is each CPU's own.

use bytemuck::Zeroable;
use limiter_common::{
    bans,
    cache::{HORIZON, WAYS, WorkingSet, entry, is_live},
    counters::{Counters, Verdict as RuleVerdict},
    hash::{SPREAD, place},
    heavy::Spot,
    rule::{Action, RuleSet, Slot},
    settings::PacketKind,
    state::{Address, Family, Key},
    time::{Moment, Span},
};

use super::rules::Refusal;
use crate::{
    facts::Facts,
    features::{quic, repeats},
    matching::{self, keys},
    raw::{
        atomic::order_accesses_with,
        bounds::{opaque, reread, reread_mut},
        global::global_fn,
    },
    shared::{
        clock,
        maps::CACHE,
        policy::{RuleRef, settings},
        signals::signals,
    },
    stats::count,
    verdict::Verdict,
    wire::packet::Packet,
};

/// After this many misses in which no rule has refused a packet, a CPU stops looking in the cache until a rule
/// next does. So on a day with no attack the cache costs nothing.
const MISSES_TO_REST: u64 = 256;

/// What one CPU keeps of the cache for itself.
#[derive(Zeroable)]
#[repr(C)]
pub struct CpuCache {
    working_set: WorkingSet,
    /// How many lookups have missed since a rule last refused a packet in a way that can be cached.
    misses: u64,
    last_miss: Probe,
    /// It spares a single source's flood the hashing.
    last_hit: Hit,
}

pub enum Lookup<'a> {
    Hit(&'a Hit),
    /// With the time, if the lookup had to read the fine clock. Otherwise [`Moment::UNSET`].
    Miss(Moment),
}

/// An entry of the cache that a packet has matched, in plain form.
#[derive(Zeroable)]
#[repr(C)]
pub struct Hit {
    source: Address,
    shape: Shape,
    epoch: u64,
    /// It may serve further packets until one of these, by the clock that its rule uses. The other is zero.
    until_jiffy: u64,
    until: Moment,
    rule: RuleRef,
    slot: Slot,
    spot: Spot,
    key: Key,
}

/// Where the refusal of a packet that missed would go in the cache. It is made before any list or bucket is read. So if
/// one of those changes meanwhile, the entry has an old epoch in its tag, and is void from the start.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Probe {
    /// The one rule whose refusal may be cached, or none.
    rule: RuleSet,
    tag: u64,
    /// A reading of that rule's cache clock.
    reading: u64,
    /// The entry's first choice of place, counted from the start of the cache.
    way: u32,
}

impl CpuCache {
    /// The last hit, if it serves this packet too. Its rule then drops the packet.
    #[inline(always)]
    pub fn repeated_hit(&self, packet: &Packet) -> Option<&Hit> {
        let (last, [first, second]) = (&self.last_hit, packet.source.0);
        let is_repeat = last.source.0[0] == first
            && last.source.0[1] == second
            && last.shape.fits(packet)
            && last.epoch == signals().cache_epoch.get()
            && (clock::jiffies() < last.until_jiffy
                || (last.until != Moment::UNSET && clock::now() < last.until));
        is_repeat.then_some(last)
    }

    #[inline(always)]
    pub fn look_up(&mut self, packet: &Packet) -> Lookup<'_> {
        if self.misses >= MISSES_TO_REST {
            self.last_miss.rule = RuleSet::NONE;
            return Lookup::Miss(Moment::UNSET);
        }
        let epoch = signals().cache_epoch.get();
        // Each family gets its own copy of the search, and IPv4's has half as much to hash.
        match reread(packet).family {
            Family::V4 => self.search(reread(packet), Family::V4, epoch),
            _ => self.search(reread(packet), Family::V6, epoch),
        }
    }

    #[inline(always)]
    fn search(&mut self, packet: &Packet, family: Family, epoch: u64) -> Lookup<'_> {
        let rules = matching::rules::by_headers(packet);
        let rule = RuleRef::first_of(rules & settings().cached_rules);
        let Some(rule) = rule.filter(|_| is_cacheable(packet)) else {
            self.last_miss.rule = RuleSet::NONE;
            return Lookup::Miss(Moment::UNSET);
        };
        order_accesses_with(&mut self.misses);
        let (source, units) = (hash_source(packet.source, family), keys::units(&rule, packet));
        let tag = source.wrapping_add(epoch).wrapping_add(hash_the_rest(packet, rules, units));
        let way = place(source, self.working_set.ways);
        self.last_miss = Probe { rule: rule.as_set(), tag, reading: 0, way };
        let Some(line) = CACHE.get(way / WAYS as u32) else { return Lookup::Miss(Moment::UNSET) };
        // Load this before reading the clock, since the fine clock waits for every earlier load.
        let own = line[way as usize % WAYS].get();
        let in_jiffies = rule.cache_clock.in_jiffies;
        let reading = read_clock(in_jiffies);
        let step = rule.cache_clock.step(reading);
        if !is_live(own, tag, step) {
            core::hint::cold_path();
            if !line.iter().any(|word| is_live(word.get(), tag, step)) {
                (self.last_miss.reading, self.misses) = (reading, self.misses + 1);
                return Lookup::Miss(if in_jiffies { Moment::UNSET } else { Moment(reading) });
            }
        }
        // The shape leaves out the destination, so the hit serves no more packets if that matters.
        let may_repeat =
            drops(rule) && is_live(own, tag, step) && settings().rules_by_destination.is_empty();
        let until = if may_repeat { rule.cache_clock.start_of(own.wrapping_sub(tag)) } else { 0 };
        // A few fields at a time, so that few values are in registers at once.
        let hit = &mut self.last_hit;
        (hit.until_jiffy, hit.until) =
            if in_jiffies { (until, Moment::UNSET) } else { (0, Moment(until)) };
        (hit.epoch, hit.rule, hit.slot) = (epoch, rule, rule.slot());
        let (hit, packet) = (reread_mut(hit), reread(packet));
        hit.shape.set(packet);
        let (hit, [first, second]) = (reread_mut(hit), reread(packet).source.0);
        hit.source = Address([first, if family == Family::V4 { 0 } else { second }]);
        hit.key = keys::key_by_source(&rule, hit.source, family);
        hit.spot = Spot::of(&hit.key, reread(&settings().seeds));
        Lookup::Hit(&self.last_hit)
    }

    /// The lookup chose its rule by the port alone. This lets that rule's refusal be cached only if the
    /// rule is the first of `matched`.
    #[inline(always)]
    pub fn confirm_miss(&mut self, matched: RuleSet) {
        self.last_miss.rule = self.last_miss.rule & matched.only_first();
    }

    /// Caches the refusal of the packet that missed, if it may be. `seen` is how many packets this CPU has had.
    #[inline(always)]
    pub fn remember(&mut self, Refusal { rule, holds_for }: Refusal, facts: &Facts, seen: u64) {
        if holds_for == Span::ZERO {
            return;
        }
        self.misses = 0;
        if rule.is_in(self.last_miss.rule) {
            add_entry(self, rule, facts.clock.now(), holds_for, seen);
        }
    }
}

global_fn!(
    /// An entry is one word, so CPUs that race here can lose an entry but cannot make a false one.
    fn add_entry(cache: &mut CpuCache, rule: RuleRef, now: Moment, holds_for: Span, seen: u64) {
        let (clock, Probe { tag, reading, way, .. }) = (rule.cache_clock, cache.last_miss);
        let last_step = clock.last_step(reading, now, now + holds_for, settings().jiffy);
        let line = CACHE.get(way / WAYS as u32).filter(|_| last_step > clock.step(reading));
        let Some(line) = line else { return };
        let own = &line[opaque(way.into()) as usize % WAYS];
        let former = own.get();
        if former != 0 && former.wrapping_sub(tag) > last_step + HORIZON {
            // Move the other key's entry to another way. We cannot tell which entries have expired.
            // Replacing one at random keeps most of a line useful when its keys outnumber its ways.
            let unused = line.iter().find(|word| word.get() == 0);
            let random = &line[(now.0.wrapping_mul(SPREAD) >> 32) as usize % WAYS];
            unused.unwrap_or(random).set(former);
        }
        own.set(entry(tag, last_step));
        cache.working_set.note_entry(now, seen, settings().cache_ways);
    }
);

impl Hit {
    /// Counts the packet as refused by the entry's rule.
    #[inline(always)]
    pub fn count(&self, packet: &Packet, counters: &mut Counters) -> Verdict {
        if drops(self.rule) {
            return self.count_drop(packet, counters);
        }
        core::hint::cold_path();
        self.count_as(RuleVerdict::Rejected, packet, counters);
        Verdict::Reject(self.rule)
    }

    #[inline(always)]
    pub fn count_drop(&self, packet: &Packet, counters: &mut Counters) -> Verdict {
        self.count_as(RuleVerdict::Dropped, packet, counters);
        Verdict::Drop
    }

    #[inline(always)]
    fn count_as(&self, verdict: RuleVerdict, packet: &Packet, counters: &mut Counters) {
        let key = (&self.key, Some(self.spot));
        count::ruling_in((self.rule, self.slot), verdict, key, packet.segments, packet, counters);
        repeats::note_unless_refused_long(packet, || self.time_left());
    }

    /// For how long the refusal is sure to hold. Zero if finding out would take the fine clock.
    #[inline(always)]
    fn time_left(&self) -> Span {
        Span(self.until_jiffy.saturating_sub(clock::jiffies()).wrapping_mul(settings().jiffy.0))
    }
}

/// The verdict on a fragment or on a QUIC Initial also depends on the packets before it.
#[inline(always)]
fn is_cacheable(packet: &Packet) -> bool {
    let is_icmp = !settings().icmp_rules.is_empty() && packet.kind == PacketKind::Icmp;
    !packet.is_fragment() && (packet.kind.shows_port() || is_icmp) && !quic::is_initial(packet)
}

#[inline(always)]
fn drops(rule: RuleRef) -> bool {
    !settings().answers || rule.action == Action::Drop
}

/// All that decides a cached refusal besides the source, as the packet has it.
#[derive(Zeroable)]
#[repr(C)]
struct Shape {
    family: Family,
    segments: u32,
    length: u32,
    port: u16,
    kind: PacketKind,
    /// These two are set only if some rule depends on them.
    source_port: u16,
    matched_length: u16,
}

impl Shape {
    #[inline(always)]
    fn set(&mut self, packet: &Packet) {
        (self.family, self.segments, self.length) = (packet.family, packet.segments, packet.length);
        (self.port, self.kind) = (packet.port_on_wire(), packet.kind);
        if !settings().rules_by_source_port.is_empty() {
            self.source_port = packet.source_port();
        }
        if !settings().rules_by_length.is_empty() {
            self.matched_length = packet.matched_length();
        }
    }

    #[inline(always)]
    fn fits(&self, packet: &Packet) -> bool {
        self.family == packet.family
            && self.segments == packet.segments
            && self.port == packet.port_on_wire()
            && self.kind == packet.kind
            && !packet.is_fragment()
            && (self.length == packet.length || !settings().weighs_packets)
            && (settings().rules_by_source_port.is_empty()
                || self.source_port == packet.source_port())
            && (settings().rules_by_length.is_empty()
                || self.matched_length == packet.matched_length())
    }
}

#[inline(always)]
fn read_clock(in_jiffies: bool) -> u64 {
    if in_jiffies { clock::jiffies() } else { clock::now().0 }
}

/// Hashes as many bits of the source as any list, ban or rule could tell apart.
#[inline(always)]
fn hash_source(source: Address, family: Family) -> u64 {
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
    // A refusal says nothing about a smaller charge, or about another port if a ban names ports.
    let port: u64 = if signals().port_sets.get() == 0 {
        0
    } else {
        bans::port_index(packet.port(), packet.kind.is_udp()).into()
    };
    hash.wrapping_add((u64::from(units) << 17 | port).wrapping_mul(seeds.other[1]))
}
