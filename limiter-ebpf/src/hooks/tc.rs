//! TC ingress, for interfaces where another program holds XDP.

use aya_ebpf::{
    bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC},
    macros::classifier,
    programs::TcContext,
};

use super::{StackHook, judge_in_stack};
use crate::{
    judge::Fate,
    parse::{self, Framing, Packet, Thorough},
    raw::{frame::TcFrame, maps, verified_once},
};

/// Passes the packet without keeping it from other programs on the hook.
const NEXT: i32 = TC_ACT_UNSPEC;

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
    if judge_in_stack(frame, framing, cpu) == Fate::PASS { NEXT } else { TC_ACT_SHOT }
}

impl StackHook for TcFrame {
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

verified_once! {
    fn parse_tc_thoroughly(frame: TcFrame, framing: u32, into: &mut Packet) -> u32 {
        parse::packet(Thorough(frame), framing.into(), |packet| *into = packet).is_some().into()
    }
}
