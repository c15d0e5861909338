//! XDP, in the driver or in the stack.

use core::ops::ControlFlow;

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX},
    macros::xdp,
    programs::XdpContext,
};
use limiter_common::{counters::PerCpu, queue::Ticket};

use super::{StackHook, judge_in_stack};
use crate::{
    act::{self, Actor, Deed, hold::hold, reject::reject, ticket},
    judge::Fate,
    lane,
    parse::{self, Framing, Packet, Quick, Thorough},
    raw::{
        frame::{Frame, XdpFrame},
        maps, verified_once,
    },
};

/// Shorter packets are taken to be single without asking for the MTU.
const SMALLEST_USUAL_MTU: u32 = 1280;

#[xdp(frags)]
pub fn limiter_xdp(context: XdpContext) -> u32 {
    let Some(cpu) = maps::this_cpu() else { return XDP_PASS };
    cpu.totals.seen += 1;
    let frame = XdpFrame(context.ctx);
    let applied = match lane::judge(frame, cpu) {
        ControlFlow::Break(fate) => return if fate == Fate::DROP { XDP_DROP } else { XDP_PASS },
        ControlFlow::Continue(applied) => applied,
    };
    core::hint::cold_path();
    let (Some(case), framing) = (maps::case(), Framing::Ethernet) else { return XDP_PASS };
    if !frame.parse_quickly(framing, &mut case.packet)
        && !frame.parse_thoroughly(framing, &mut case.packet)
    {
        return XDP_PASS;
    }
    action(act::carry_out(case.judge(applied, cpu), frame, false, &case.packet, cpu))
}

#[xdp(frags)]
pub fn limiter_skb(context: XdpContext) -> u32 {
    generic(XdpFrame(context.ctx), Framing::Ethernet)
}

#[xdp(frags)]
pub fn limiter_skb_ip(context: XdpContext) -> u32 {
    generic(XdpFrame(context.ctx), Framing::Ip)
}

#[inline(always)]
fn generic(frame: XdpFrame, framing: Framing) -> u32 {
    let Some(cpu) = maps::this_cpu() else { return XDP_PASS };
    action(judge_in_stack(frame, framing, cpu))
}

#[inline(always)]
fn action(deed: Deed) -> u32 {
    match deed {
        Deed::Pass => XDP_PASS,
        Deed::Drop => XDP_DROP,
        Deed::Bounce => XDP_TX,
    }
}

impl StackHook for XdpFrame {
    #[inline(always)]
    fn parse_quickly(self, framing: Framing, into: &mut Packet) -> bool {
        parse_xdp_quickly(self, framing as u32, into) != 0
    }

    #[inline(always)]
    fn parse_thoroughly(self, framing: Framing, into: &mut Packet) -> bool {
        parse_xdp_thoroughly(self, framing as u32, into) != 0
    }

    /// XDP is not told, so this is the largest that the interface could have carried.
    #[inline(always)]
    fn segment_size(self, packet: &Packet) -> Option<u32> {
        if packet.length <= SMALLEST_USUAL_MTU {
            return None;
        }
        self.mtu_of(self.interface())?.checked_sub(packet.header_length())
    }
}

verified_once!(
    fn parse_xdp_quickly(frame: XdpFrame, framing: u32, into: &mut Packet) -> u32 {
        parse::packet(Quick(frame), framing.into(), |packet| *into = packet).is_some().into()
    }
);

verified_once!(
    fn parse_xdp_thoroughly(frame: XdpFrame, framing: u32, into: &mut Packet) -> u32 {
        parse::packet(Thorough(frame), framing.into(), |packet| *into = packet).is_some().into()
    }
);

impl Actor for XdpFrame {
    #[inline(always)]
    fn hold(self, packet: &Packet, cpu: &mut PerCpu, in_stack: bool) -> bool {
        hold_xdp(self, packet, cpu, in_stack.into()) != 0
    }

    /// A merged frame would leave still marked as merged, and XDP cannot undo that.
    #[inline(always)]
    fn reject(self, packet: &Packet, cpu: &mut PerCpu) -> bool {
        packet.segments == 1 && reject_xdp(self, packet, cpu) != 0
    }
}

verified_once!(
    fn hold_xdp(frame: XdpFrame, packet: &Packet, cpu: &mut PerCpu, in_stack: u32) -> u32 {
        let ticket = if in_stack != 0 { ticket::of(frame, packet) } else { Ticket::NONE };
        hold(frame, packet, cpu, ticket, [0; 4]).into()
    }
);

verified_once!(
    fn reject_xdp(frame: XdpFrame, packet: &Packet, cpu: &mut PerCpu) -> u32 {
        reject(frame, packet, cpu).into()
    }
);
