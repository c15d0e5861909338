//! TC ingress, for interfaces where another program holds XDP.

use aya_ebpf::{
    bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC},
    macros::classifier,
    programs::TcContext,
};

use limiter_common::{counters::PerCpu, queue::Ticket};

use super::{StackHook, judge_in_stack};
use crate::{
    act::{Actor, Deed, hold::hold, reject::reject, ticket},
    parse::{self, Framing, Packet, Quick, Thorough},
    raw::{frame::TcFrame, maps, verified_once},
};

/// Passes the packet without keeping it from other programs on the hook.
pub const NEXT: i32 = TC_ACT_UNSPEC;

#[classifier]
pub fn limiter_tc(context: TcContext) -> i32 {
    ingress(TcFrame(context.skb.skb), Framing::Ethernet)
}

#[classifier]
pub fn limiter_tc_ip(context: TcContext) -> i32 {
    ingress(TcFrame(context.skb.skb), Framing::Ip)
}

#[inline(always)]
fn ingress(frame: TcFrame, framing: Framing) -> i32 {
    let Some(cpu) = maps::this_cpu() else { return NEXT };
    action(frame, judge_in_stack(frame, framing, cpu))
}

#[inline(always)]
pub fn action(frame: TcFrame, deed: Deed) -> i32 {
    match deed {
        Deed::Pass => NEXT,
        Deed::Drop => TC_ACT_SHOT,
        Deed::Bounce => frame.bounce(),
    }
}

impl StackHook for TcFrame {
    #[inline(always)]
    fn parse_quickly(self, framing: Framing, into: &mut Packet) -> bool {
        parse_tc_quickly(self, framing as u32, into) != 0
    }

    #[inline(always)]
    fn parse_thoroughly(self, framing: Framing, into: &mut Packet) -> bool {
        parse_tc_thoroughly(self, framing as u32, into) != 0
    }

    /// Not `gso_segs`, which is zero for frames from virtual machines.
    #[inline(always)]
    fn segment_size(self, _: &Packet) -> Option<u32> {
        Some(self.gso_size())
    }
}

verified_once!(
    fn parse_tc_quickly(frame: TcFrame, framing: u32, into: &mut Packet) -> u32 {
        parse::packet(Quick(frame), framing.into(), |packet| *into = packet).is_some().into()
    }
);

verified_once!(
    fn parse_tc_thoroughly(frame: TcFrame, framing: u32, into: &mut Packet) -> u32 {
        parse::packet(Thorough(frame), framing.into(), |packet| *into = packet).is_some().into()
    }
);

impl Actor for TcFrame {
    #[inline(always)]
    fn hold(self, packet: &Packet, cpu: &mut PerCpu, _: bool) -> bool {
        hold_tc(self, packet, cpu, ticket::of(self, packet).0) != 0
    }

    #[inline(always)]
    fn reject(self, packet: &Packet, cpu: &mut PerCpu) -> bool {
        reject_tc(self, packet, cpu) != 0
    }
}

verified_once!(
    pub fn hold_tc(frame: TcFrame, packet: &Packet, cpu: &mut PerCpu, ticket: u64) -> u32 {
        hold(frame, packet, cpu, Ticket(ticket), frame.stripped_tag().unwrap_or_default()).into()
    }
);

verified_once!(
    fn reject_tc(frame: TcFrame, packet: &Packet, cpu: &mut PerCpu) -> u32 {
        reject(frame, packet, cpu).into()
    }
);
