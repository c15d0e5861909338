//! XDP, in the driver or in the stack.

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS},
    macros::xdp,
    programs::XdpContext,
};
use bytemuck::Zeroable;
use limiter_common::counters::PerCpu;

use super::{StackHook, judge_in_stack};
use crate::{
    judge::{Case, Fate},
    parse::{self, Framing, Packet, Quick, Thorough},
    raw::{frame::XdpFrame, maps, verified_once},
};

/// Shorter packets are taken to be single without asking for the MTU.
const SMALLEST_USUAL_MTU: u32 = 1280;

/// The quick parser could not see through the frame.
const UNREAD: u32 = u32::MAX;

/// The tuned path: a plain packet is judged in one call, straight from registers.
#[xdp(frags)]
pub fn limiter_xdp(context: XdpContext) -> u32 {
    let Some(cpu) = maps::this_cpu() else { return XDP_PASS };
    cpu.totals.seen += 1;
    let frame = XdpFrame(context.ctx);
    let mut case = Case::zeroed();
    let so_far = open_quickly(frame, &mut case, cpu);
    if so_far != UNREAD {
        return act(case.close(Fate(so_far), cpu));
    }
    core::hint::cold_path();
    let parsed = frame.parse_thoroughly(Framing::Ethernet, &mut case.packet);
    act(if parsed { case.judge(cpu) } else { Fate::PASS })
}

verified_once! {
    /// A [`Fate`], or [`UNREAD`].
    fn open_quickly(frame: XdpFrame, case: &mut Case, cpu: &mut PerCpu) -> u32 {
        parse::packet(
            Quick(frame),
            Framing::Ethernet,
            #[inline(always)]
            |packet| case.open(&packet, cpu).0,
        )
        .unwrap_or(UNREAD)
    }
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
    act(judge_in_stack(frame, framing, cpu))
}

#[inline(always)]
fn act(fate: Fate) -> u32 {
    if fate == Fate::PASS { XDP_PASS } else { XDP_DROP }
}

impl StackHook for XdpFrame {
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
        self.mtu()?.checked_sub(packet.header_length())
    }
}

verified_once! {
    fn parse_xdp_thoroughly(frame: XdpFrame, framing: u32, into: &mut Packet) -> u32 {
        parse::packet(Thorough(frame), framing.into(), |packet| *into = packet).is_some().into()
    }
}
