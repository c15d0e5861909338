//! XDP, in the driver or in the stack.

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS},
    macros::xdp,
    programs::XdpContext,
};
use bytemuck::Zeroable;
use limiter_common::settings::Kind;

use crate::{
    judge::{Fate, judge},
    parse::{self, Packet, Quick, Thorough},
    raw::{frame::XdpFrame, maps, verified_once},
};

#[xdp(frags)]
pub fn limiter_xdp(context: XdpContext) -> u32 {
    let Some(cpu) = maps::this_cpu() else { return XDP_PASS };
    cpu.totals.seen += 1;
    let packet = match parse::packet(Quick(XdpFrame(context.ctx))) {
        Some(packet) if packet.kind != Kind::Hidden => packet,
        _ => {
            core::hint::cold_path();
            let mut packet = Packet::zeroed();
            if parse_xdp_thoroughly(XdpFrame(context.ctx), &mut packet) == 0 {
                return XDP_PASS;
            }
            packet
        }
    };
    match judge(&packet, cpu) {
        Fate::Pass => XDP_PASS,
        Fate::Drop => XDP_DROP,
    }
}

verified_once! {
    fn parse_xdp_thoroughly(frame: XdpFrame, into: &mut Packet) -> u32 {
        let Some(packet) = parse::packet(Thorough(frame)) else { return 0 };
        *into = packet;
        1
    }
}
