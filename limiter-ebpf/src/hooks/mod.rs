//! The programs that the agent attaches. Each turns its context into a packet, and a fate into an
//! action.

mod tc;
mod xdp;

use bytemuck::Zeroable;
use limiter_common::counters::PerCpu;

use crate::{
    judge::{Case, Fate},
    parse::{self, Framing, Packet, Quick},
    raw::frame::Frame,
};

/// What differs between the hooks in the stack, where frames may have been merged.
trait StackHook: Frame {
    /// Calls the hook's own copy of the thorough parser.
    fn parse_thoroughly(self, framing: Framing, into: &mut Packet) -> bool;

    /// The payload of each packet that was merged into this one, if any were.
    fn segment_size(self, packet: &Packet) -> Option<u32>;
}

#[inline(always)]
fn judge_in_stack(hook: impl StackHook, framing: Framing, cpu: &mut PerCpu) -> Fate {
    let mut case = Case::zeroed();
    let packet = &mut case.packet;
    let quick = parse::packet(Quick(hook), framing, |parsed| *packet = parsed);
    if quick.is_none() && !hook.parse_thoroughly(framing, packet) {
        cpu.totals.seen += 1;
        return Fate::PASS;
    }
    if packet.kind.shows_port()
        && let Some(size) = hook.segment_size(packet)
    {
        packet.unmerge(size);
    }
    cpu.totals.seen += u64::from(packet.segments);
    case.judge(cpu)
}
