//! Keeping half of a shared bucket for preferred sources, and reporting the sources that may become regulars.
//!
//! This only looks at the bucket. A packet that it lets by is then charged as usual, so the rule's bound holds.
//!
//! Ordering: a digest is one word. On arm64 one may pair a new epoch with the former list of regulars, so a
//! source that has just left the list stays preferred until the digest's period ends.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use limiter_common::{
    counters::Counters,
    hash::place,
    meter::State,
    regulars::{RECENT_SOURCES as RECENT_WORDS, Sighting},
    state::Key,
    time::{Moment, Span},
};

use super::{fleet, quic};
use crate::{
    facts::Facts,
    matching::{self, keys},
    raw::{atomic::Word, global::global_fn},
    shared::{
        maps::{RECENT_SOURCES, REGULARS, SIGHTINGS},
        policy::{RuleRef, settings},
        signals::signals,
    },
    store::{self, budgets},
    verdict::Ruling,
    wire::packet::Packet,
};

/// So that CPUs that refuse a flood do not fight over one cache line.
const NOTED_EVERY: Span = Span(Span::SECOND.0 / 10);

#[inline(always)]
pub fn applies_to(rule: RuleRef) -> bool {
    !settings().preferring_rules.is_empty() && rule.is_in(settings().preferring_rules)
}

global_fn!(
    /// Refuses what the bucket has no room for, going by who sent it. `may_be_forged` is for a SYN that is about
    /// to get a cookie, which is then neither counted as admitted nor learned from.
    pub fn screen(
        rule: RuleRef,
        facts: &Facts,
        may_be_forged: bool,
        counters: &mut Counters,
    ) -> Ruling {
        let (packet, now) = (&facts.packet, facts.clock.now());
        if fleet::ruling_in_outage(&rule, now).is_some() {
            return Ruling::PASS;
        }
        let (state, units) = (bucket_state(rule, facts), keys::units(&rule, packet));
        let open_to_all_at = rule.meter.spares_half_at(state, units);
        let is_low = now < open_to_all_at;
        if is_low {
            note_low(rule, open_to_all_at);
        }
        let is_regular = rule.prefers_regulars
            && packet.kind.shows_source()
            // Under a challenge only a completed handshake makes a regular, and QUIC's Initial proves nothing.
            && match may_be_forged || (quic::is_initial(packet) && rule.is_in(settings().challenge_rules)) {
                true => is_regular(rule, packet),
                false => meet(rule, facts, is_low),
            };
        if !(is_regular || rule.prefers_sources && matching::rules::is_preferred(rule, packet)) {
            return match is_low {
                true => Ruling::refuse_for(fleet::cache_limit(&rule, open_to_all_at) - now),
                false => Ruling::PASS,
            };
        }
        // Never cached, so that each such refusal is counted here.
        let is_refused = is_low && !rule.meter.admits(state, units, now);
        if is_refused || !may_be_forged {
            let [admitted, refused] = &mut counters.preferred[rule.slot().index()];
            *refused += u64::from(is_refused) * u64::from(keys::packets(rule, packet));
            *admitted += u64::from(!is_refused) * u64::from(keys::packets(rule, packet));
        }
        if is_refused { Ruling::REFUSE_ONCE } else { Ruling::PASS }
    }
);

/// Whether the rule prefers the packet's source. It learns nothing from the packet.
#[inline(always)]
pub fn is_preferred(rule: RuleRef, packet: &Packet) -> bool {
    (rule.prefers_regulars && packet.kind.shows_source() && is_regular(rule, packet))
        || (rule.prefers_sources && matching::rules::is_preferred(rule, packet))
}

#[inline(always)]
fn bucket_state(rule: RuleRef, facts: &Facts) -> State {
    let key = keys::key(&rule, facts);
    store::find(&rule, &key).map_or(State::FRESH, |stored| State(stored.bucket.state.get()))
}

/// The rule's second budget has a word to spare, for until when the rule was last refusing.
#[inline(always)]
fn note_low(rule: RuleRef, until: Moment) {
    if let Some(budget) = budgets::get(rule.budget + 1)
        && (Moment(budget.refusal_ends.get()) + NOTED_EVERY) < until
    {
        budget.refusal_ends.set(until.0);
    }
}

/// In an attack the bucket is over half full for an instant at each token. So the rule is calm only once it has
/// refused nobody for as long as half of its bucket takes to fill, and for at least a second.
#[inline(always)]
fn is_calm(rule: RuleRef, now: Moment) -> bool {
    let rest = Span(rule.meter.depth().0 / 2).max(Span::SECOND);
    let refused_until =
        Moment(budgets::get(rule.budget + 1).map_or(0, |budget| budget.refusal_ends.get()));
    refused_until == Moment::UNSET || refused_until + rest < now
}

#[inline(always)]
fn source(rule: RuleRef, packet: &Packet) -> Key {
    Key::of_address(rule.regulars_id, &rule.masks, packet.source, packet.family)
}

global_fn!(
    fn is_regular(rule: RuleRef, packet: &Packet) -> bool {
        REGULARS.get_ptr(source(rule, packet)).is_some()
    }
);

/// Returns whether the source is a regular, and reports it to the agent once in a while. Most packets need only
/// the digest that an earlier one has left.
#[inline(always)]
fn meet(rule: RuleRef, facts: &Facts, is_low: bool) -> bool {
    let (source, seeds) = (source(rule, &facts.packet), &settings().seeds);
    let hash = seeds.mix(seeds.hash(source.address, source.family), rule.regulars_id.0.into());
    let period = (facts.clock.now().0 >> (rule.sighting_shift % 64))
        .wrapping_add(signals().cache_epoch.get());
    let digest = seeds.mix(hash, period) << 1;
    let Some(recent) = RECENT_SOURCES.get(place(hash, RECENT_WORDS)) else { return false };
    match recent.get() ^ digest {
        1 => true,
        // It may have become a regular since, which matters only when the bucket is low.
        0 if !is_low => false,
        _ => report(rule, facts, is_low, recent, digest),
    }
}

global_fn!(
    /// Returns whether the source is a regular. Once the agent has been told, it leaves `digest` in `recent`.
    fn report(rule: RuleRef, facts: &Facts, is_low: bool, recent: &Word, digest: u64) -> bool {
        let (is_regular, at) = (is_regular(rule, &facts.packet), facts.clock.now());
        let is_calm = !is_low && is_calm(rule, at);
        let sighting =
            || Sighting { source: source(rule, &facts.packet), at, is_calm: is_calm.into() };
        if (is_regular || is_calm) && SIGHTINGS.push(BPF_RB_NO_WAKEUP, sighting) {
            recent.set(digest | u64::from(is_regular));
        }
        is_regular
    }
);
