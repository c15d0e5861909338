//! Only a datagram's first fragment shows its port, so the later ones follow it.
//!
//! A fragment that comes before its first is an *orphan*. It has to pass, since it may be for another
//! service. But it waits in the host's memory, so each source has a budget for orphans. If the table
//! here forgets a datagram, its later fragments merely count as orphans.
//!
//! Ordering: there is none among a datagram's words. A fragment that races with another of its datagram
//! either counts as an orphan, as if it had come a moment earlier, or passes without paying.

use aya_ebpf::{macros::map, maps::Array};
use bytemuck::{NoUninit, Zeroable};
use limiter_common::{
    budgets::FRAGMENT_OVERHEAD,
    cache::{entry, is_live},
    counters::{Counters, Exception},
    hash::place,
    rule::RuleSet,
    settings::PacketKind,
    state::Family,
    time::Span,
};

use crate::{
    facts::Facts,
    matching,
    raw::{atomic::Word, global::global_fn},
    shared::policy::settings,
    stats::count,
    store::budgets::{self, SourceBudget},
    verdict::Verdict,
    wire::packet::{ICMP, ICMPV6, Packet, TCP, UDP, is_extension},
};

const SLOTS: u32 = 4096;
/// Entries expire in steps of 17 ms.
const STEP_SHIFT: u32 = 28;
const LIFETIME: u64 = (2 * Span::SECOND.0) >> STEP_SHIFT;

#[repr(C)]
struct Datagram {
    /// Two cache entries, so that a flood of refused datagrams displaces none that is getting through.
    refused: Word,
    passing: Word,
    /// What its orphans took from the budget. Zero once its first fragment is admitted.
    owed: Word,
    /// How far its orphans reach, and afterwards how far its first fragment has paid.
    end: Word,
}

#[map]
static DATAGRAMS: Array<Datagram> = Array::with_max_entries(SLOTS, 0);
#[map]
static ORPHAN_BUDGETS: Array<SourceBudget> = Array::with_max_entries(SLOTS, 0);

#[inline(always)]
fn locate(packet: &Packet) -> Option<(&'static Datagram, u64)> {
    let (seeds, fragment) = (&settings().seeds, packet.fragment);
    let hash = |address| seeds.hash(address, packet.family);
    let ends = seeds.mix(seeds.mix(0, hash(packet.source)), hash(packet.destination));
    let tag = seeds.mix(ends, u64::from(fragment.protocol) << 32 | u64::from(fragment.id));
    Some((DATAGRAMS.get(place(tag, SLOTS))?, tag))
}

#[inline(always)]
fn orphan_budget(packet: &Packet) -> Option<&'static Word> {
    let source = settings().seeds.hash(packet.source.network(), packet.family);
    Some(ORPHAN_BUDGETS.get(place(source, SLOTS))?.claim(source))
}

/// What is known of a later fragment's first.
#[derive(Clone, Copy, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u32)]
enum First {
    Unseen = 0,
    Admitted,
    /// It was refused, or it is unseen and the source has too many orphans.
    Refused,
}

/// Those of `rules` that still judge a later fragment, or `None` if it is to be dropped.
#[inline(always)]
pub fn follow_first(rules: RuleSet, facts: &Facts, counters: &mut Counters) -> Option<RuleSet> {
    let first = find_first(rules, facts, counters);
    let mut fitting = rules & by_protocol(&facts.packet, first == First::Admitted);
    if !settings().icmp_rules.is_empty() {
        fitting = fitting & (!settings().icmp_rules | icmp_rules_for(&facts.packet));
    }
    (first != First::Refused).then_some(fitting & settings().fragment_rules)
}

global_fn!(
    /// A rule for ICMP judges only a fragment that says it is ICMP. Otherwise a flood of pings would cost other
    /// protocols their fragments.
    fn icmp_rules_for(packet: &Packet) -> RuleSet {
        match packet.fragment.protocol as u8 {
            ICMP | ICMPV6 if settings().rules_by_length.is_empty() => RuleSet::ALL,
            ICMP | ICMPV6 => matching::rules::by_length(packet),
            _ => RuleSet::NONE,
        }
    }
);

global_fn!(
    fn find_first(rules: RuleSet, facts: &Facts, counters: &mut Counters) -> First {
        let (packet, now) = (&facts.packet, facts.clock.now());
        let step = now.0 >> STEP_SHIFT;
        let Some((datagram, tag)) = locate(packet) else { return First::Unseen };
        let is_known = is_live(datagram.passing.get(), tag, step);
        let is_admitted = is_known && datagram.owed.get() == 0;
        let fitting = rules & by_protocol(packet, is_admitted);
        let first = if is_admitted { First::Admitted } else { First::Unseen };

        let (end, weight) = (u64::from(packet.fragment.end), packet.length + FRAGMENT_OVERHEAD);
        let is_paid = is_admitted && end <= datagram.end.get();
        let exception = if is_paid || (fitting & settings().enforcing_rules).is_empty() {
            return first;
        } else if is_live(datagram.refused.get(), tag, step) {
            Exception::RefusedFragment
        } else if let Some(budget) = orphan_budget(packet)
            && !budgets::take(&settings().orphan_fragments, budget, weight, now)
        {
            Exception::OrphanFragment
        } else {
            if !is_known {
                datagram.owed.set(weight.into());
                datagram.end.set(end);
                datagram.passing.set(entry(tag, step + LIFETIME));
            } else if !is_admitted {
                datagram.owed.fetch_add(weight.into());
                datagram.end.set(end.max(datagram.end.get()));
            }
            return first;
        };
        count::exception(exception, packet, counters);
        First::Refused
    }
);

#[inline(always)]
fn by_protocol(packet: &Packet, is_admitted: bool) -> RuleSet {
    match packet.fragment.protocol as u8 {
        // IPv6 takes the protocol from the first fragment, whatever the others say.
        _ if packet.family == Family::V6 && !is_admitted => RuleSet::ALL,
        TCP => settings().tcp_rules,
        UDP => settings().udp_rules,
        ICMP | ICMPV6 => settings().icmp_rules,
        other if is_extension(packet.family, other) => RuleSet::ALL,
        _ => RuleSet::NONE,
    }
}

/// Records the verdict on a first fragment.
#[inline(always)]
pub fn remember_first(verdict: Verdict, facts: &Facts) {
    let is_first = facts.packet.is_fragment() && facts.packet.kind != PacketKind::LaterFragment;
    // The list drops the later ones too, so this would only displace someone else's datagram.
    if is_first && verdict != Verdict::Listed {
        note_first(matches!(verdict, Verdict::Pass | Verdict::Held), facts);
    }
}

global_fn!(
    fn note_first(is_admitted: bool, facts: &Facts) {
        let (packet, step) = (&facts.packet, facts.clock.now().0 >> STEP_SHIFT);
        let Some((datagram, tag)) = locate(packet) else { return };
        let Datagram { refused, passing, owed, end } = datagram;
        let (mine, other) = if is_admitted { (passing, refused) } else { (refused, passing) };
        if is_admitted {
            let (taken, paid) = (owed.swap(0), paid_end(facts.class.rules, packet));
            if is_live(passing.get(), tag, step)
                && end.get() <= paid
                && taken != 0
                && let Some(budget) = orphan_budget(packet)
            {
                let refund = settings().orphan_fragments.cost(taken as u32);
                budget.set(budget.get().saturating_sub(refund.0));
            }
            end.set(paid);
        }
        mine.set(entry(tag, step + LIFETIME));
        if is_live(other.get(), tag, step) {
            other.set(0);
        }
    }
);

/// How far into the datagram the first fragment has paid for.
#[inline(always)]
fn paid_end(matched: RuleSet, packet: &Packet) -> u64 {
    let is_weighed = !(matched & settings().datagram_rules).is_empty();
    if is_weighed && packet.datagram_length < u16::MAX.into() {
        (packet.fragment.end + packet.datagram_length - packet.length).into()
    } else {
        u64::MAX
    }
}
