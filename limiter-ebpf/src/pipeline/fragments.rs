//! Only a datagram's first fragment shows its port, so the later ones follow it.
//!
//! One that comes before its first is an orphan. It has to pass, since it may be another service's,
//! but it waits in the host's memory, so each source has a budget for them. A datagram that is
//! forgotten here only makes orphans.

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{
    budgets::FRAGMENT_OVERHEAD,
    cache::{entry, is_live},
    counters::Exception,
    hash::place,
    rule::RuleSet,
    settings::PacketKind,
    state::Family,
    time::Span,
};

use super::{context::Context, count, verdict::Verdict};
use crate::{
    policy::settings,
    raw::{atomic::Word, global::global_fn},
    store::budgets::{self, SourceBudget},
    wire::packet::{Packet, TCP, UDP, is_extension},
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

global_fn!(
    /// Leaves in the context only the rules that judge every fragment.
    pub fn follow_first(context: &mut Context) -> Verdict {
        let now = context.now();
        let (packet, step) = (&context.packet, now.0 >> STEP_SHIFT);
        let Some((datagram, tag)) = locate(packet) else { return Verdict::Undecided };
        let is_known = is_live(datagram.passing.get(), tag, step);
        let is_admitted = is_known && datagram.owed.get() == 0;
        let fitting = context.rules & by_protocol(packet, is_admitted);
        context.rules = fitting & settings().fragment_rules;

        let (end, weight) = (u64::from(packet.fragment.end), packet.length + FRAGMENT_OVERHEAD);
        let is_paid = is_admitted && end <= datagram.end.get();
        let exception = if is_paid || (fitting & settings().enforcing_rules).is_empty() {
            return Verdict::Undecided;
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
            return Verdict::Undecided;
        };
        count::exception(exception, context);
        Verdict::StrayFragment
    }
);

#[inline(always)]
fn by_protocol(packet: &Packet, is_admitted: bool) -> RuleSet {
    match packet.fragment.protocol as u8 {
        // IPv6 takes the protocol from the first fragment, whatever the others say.
        _ if packet.family == Family::V6 && !is_admitted => RuleSet::ALL,
        TCP => settings().tcp_rules,
        UDP => settings().udp_rules,
        other if is_extension(packet.family, other) => RuleSet::ALL,
        _ => RuleSet::NONE,
    }
}

#[inline(always)]
pub fn remember_first(verdict: Verdict, context: &mut Context) {
    let is_first = context.packet.is_fragment() && context.packet.kind != PacketKind::LaterFragment;
    // The list drops the later ones too, so this would only displace someone else's datagram.
    if is_first && verdict != Verdict::Listed {
        note_first(context, !matches!(verdict, Verdict::Refused | Verdict::Rejected));
    }
}

global_fn!(
    fn note_first(context: &mut Context, is_admitted: bool) {
        let step = context.now().0 >> STEP_SHIFT;
        let Some((datagram, tag)) = locate(&context.packet) else { return };
        let Datagram { refused, passing, owed, end } = datagram;
        let (mine, other) = if is_admitted { (passing, refused) } else { (refused, passing) };
        if is_admitted {
            let (taken, paid) = (owed.swap(0), paid_end(context));
            if is_live(passing.get(), tag, step)
                && end.get() <= paid
                && taken != 0
                && let Some(budget) = orphan_budget(&context.packet)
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

#[inline(always)]
fn paid_end(Context { packet, matched, .. }: &Context) -> u64 {
    let is_weighed = !(*matched & settings().datagram_rules).is_empty();
    if is_weighed && packet.datagram_length < u16::MAX.into() {
        (packet.fragment.end + packet.datagram_length - packet.length).into()
    } else {
        u64::MAX
    }
}
