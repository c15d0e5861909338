//! `per_network`, with the table that [`limiter_common::networks`] describes.
//!
//! The network is asked before the packet's key is charged, and is charged after it. So a refusal by either
//! costs the other nothing.
//!
//! Ordering: a way changes hands by three atomics, with the new tag last. The state is read after the tag,
//! so a network is not refused for what the way's former network has spent.

use limiter_common::{
    meter::{Decision, State},
    networks::{self, CHANGING, NetworkSet},
    rule::Rule,
    state::{Address, Family, Key},
    time::Moment,
};

use super::fleet;
use crate::{
    facts::Facts,
    matching::keys,
    raw::{
        atomic::{Word, order_accesses},
        global::global_fn,
    },
    shared::{
        maps::NETWORKS,
        policy::{RuleRef, settings},
    },
    store::bucket,
    wire::packet::Packet,
};

type Way = [Word; 2];

/// False if the packet's network surely has no bucket under `rule`. With default settings, none has in IPv4.
#[inline(always)]
pub fn may_have_bucket(rule: RuleRef, packet: &Packet) -> bool {
    let [v4, v6] = settings().network_rules;
    // An IPv6 packet may be from an IPv4 client behind NAT64.
    !(v4 | v6).is_empty()
        && if packet.family == Family::V4 { rule.is_in(v4) } else { rule.is_in(v4 | v6) }
}

#[inline(always)]
fn locate(rule: RuleRef, packet: &Packet) -> Option<(&'static NetworkSet<Word>, u64)> {
    let id = if keys::is_quic_attempt(&rule, packet) { rule.id.for_quic() } else { rule.id };
    let key = Key::of_address(id, &[Address([u64::MAX; 2]); 2], packet.source, packet.family);
    let [v4, v6] = settings().network_rules;
    if !rule.is_in(if key.family == Family::V4 { v4 } else { v6 }) {
        return None;
    }
    let (set, tag) = networks::locate(&settings().seeds, &key, rule.salt, &rule.per_network);
    Some((NETWORKS.get(set)?, tag))
}

#[inline(always)]
fn search(set: &NetworkSet<Word>, tag: u64) -> Option<&Way> {
    set.iter().find(|[own, _]| own.get() == tag)
}

/// A GRO frame that stands for more than the network's burst takes all of it.
#[inline(always)]
fn cost(rule: &Rule, packet: &Packet) -> u32 {
    u64::from(keys::units(rule, packet)).min(rule.per_network.capacity()) as u32
}

global_fn!(
    /// When the packet's network can pay for it, or [`Moment::UNSET`] if it can now.
    pub fn refused_until(rule: RuleRef, facts: &Facts) -> Moment {
        if fleet::ruling_in_outage(&rule, facts.clock.now()).is_some() {
            return Moment::UNSET;
        }
        let Some([_, state]) = locate(rule, &facts.packet).and_then(|(set, tag)| search(set, tag))
        else {
            return Moment::UNSET;
        };
        // Not an atomic on the state, which every CPU reads while its network floods.
        order_accesses();
        match rule.per_network.charge(
            State(state.get()),
            cost(&rule, &facts.packet),
            facts.clock.now(),
        ) {
            Decision::Admit { .. } => Moment::UNSET,
            Decision::Refuse { until } => until,
        }
    }
);

global_fn!(
    /// Charges the packet's network. False if it lacks the tokens.
    pub fn spend(rule: RuleRef, facts: &Facts) -> bool {
        let Some((set, tag)) = locate(rule, &facts.packet) else { return true };
        let Some([own, state]) = search(set, tag).or_else(|| claim(set, tag, facts.clock.now()))
        else {
            return true;
        };
        // The tag is read after the state. So if the way changes hands meanwhile, either the tag shows it or
        // the swap fails, and this packet is not charged to another network.
        let seen = state.get_in_order();
        if own.get() != tag {
            return true;
        }
        match rule.per_network.charge(State(seen), cost(&rule, &facts.packet), facts.clock.now()) {
            Decision::Refuse { .. } => false,
            Decision::Admit { next, .. } => {
                state.compare_and_swap(seen, next.0) == seen
                    || own.get() != tag
                    || spend_contended(rule, state, facts)
            }
        }
    }
);

global_fn!(
    fn spend_contended(rule: RuleRef, state: &Word, facts: &Facts) -> bool {
        let decision =
            bucket::spend(&rule.per_network, state, cost(&rule, &facts.packet), facts.clock.now());
        matches!(decision, Decision::Admit { .. })
    }
);

/// Gives the way of the network that owes least to `tag`, with a full bucket. `None` if another CPU came between.
#[inline(always)]
fn claim(set: &NetworkSet<Word>, tag: u64, now: Moment) -> Option<&Way> {
    let way @ [own, state] = set.iter().min_by_key(|[_, state]| state.get())?;
    let former = own.get();
    if former == CHANGING || own.compare_and_swap(former, CHANGING) != former {
        return None;
    }
    // Any time long past is a full bucket. This one differs from what the way held before.
    state.swap(now.0 / 2);
    own.swap(tag);
    Some(way)
}
