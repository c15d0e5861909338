//! The programs that the agent attaches. Each turns its context into a packet, and a fate into an
//! action.

mod release;
mod requests;
pub mod tc;
mod xdp;

use limiter_common::{counters::PerCpu, rule::RuleSet};

use crate::{
    act::{self, Actor, Deed, ticket},
    parse::{Framing, Packet},
    raw::{maps, policy::settings},
};

/// What differs between the hooks in the stack, where frames may have been merged.
trait StackHook: Actor {
    /// These call the hook's own copies of the parser, whose stack is then free for judging.
    fn parse_quickly(self, framing: Framing, into: &mut Packet) -> bool;
    fn parse_thoroughly(self, framing: Framing, into: &mut Packet) -> bool;

    /// The payload of each packet that was merged into this one, if any were.
    fn segment_size(self, packet: &Packet) -> Option<u32>;
}

#[inline(always)]
fn judge_in_stack(hook: impl StackHook, framing: Framing, cpu: &mut PerCpu) -> Deed {
    let Some(case) = maps::case() else { return Deed::Pass };
    let packet = &mut case.packet;
    if !hook.parse_quickly(framing, packet) && !hook.parse_thoroughly(framing, packet) {
        cpu.totals.seen += 1;
        return Deed::Pass;
    }
    if packet.kind.shows_port()
        && let Some(size) = hook.segment_size(packet)
    {
        packet.unmerge(size);
    }
    if settings().holds && ticket::redeem(ticket::of(hook, packet)) {
        return Deed::Pass;
    }
    cpu.totals.seen += u64::from(packet.segments);
    act::carry_out(case.judge(RuleSet::NONE, cpu), hook, true, &case.packet, cpu)
}
