//! XDP, in the driver or in the stack.

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS},
    macros::xdp,
    programs::XdpContext,
};
use bytemuck::Zeroable;

use crate::{
    judge::{Fate, judge},
    parse::{self, Packet, Quick, Thorough},
    raw::{frame::XdpFrame, maps, verified_once},
};

#[xdp(frags)]
pub fn limiter_xdp(context: XdpContext) -> u32 {
    let Some(cpu) = maps::this_cpu() else { return XDP_PASS };
    cpu.totals.seen += 1;
    let frame = XdpFrame(context.ctx);
    let quick = parse::packet(
        Quick(frame),
        #[inline(always)]
        |packet| judge(&packet, cpu),
    );
    let fate = quick.unwrap_or_else(
        #[inline(always)]
        || {
            core::hint::cold_path();
            let mut packet = Packet::zeroed();
            if parse_xdp_thoroughly(frame, &mut packet) == 0 {
                Fate::PASS
            } else {
                judge(&packet, cpu)
            }
        },
    );
    if fate == Fate::PASS { XDP_PASS } else { XDP_DROP }
}

verified_once! {
    fn parse_xdp_thoroughly(frame: XdpFrame, into: &mut Packet) -> u32 {
        parse::packet(Thorough(frame), |packet| *into = packet).is_some().into()
    }
}
