//! TC ingress, after the main hook, while some rule counts requests. Only here can a program send a
//! response and also pass a reset to the server.

use aya_ebpf::{macros::classifier, programs::TcContext};

use super::{
    StackHook,
    tc::{NEXT, action},
};
use crate::{
    http,
    parse::Framing,
    raw::{frame::TcFrame, maps, requests},
};

#[classifier]
pub fn limiter_http(context: TcContext) -> i32 {
    ingress(TcFrame(context.skb.skb), Framing::Ethernet)
}

#[classifier]
pub fn limiter_http_ip(context: TcContext) -> i32 {
    ingress(TcFrame(context.skb.skb), Framing::Ip)
}

#[inline(always)]
fn ingress(frame: TcFrame, framing: Framing) -> i32 {
    let (Some(cpu), Some(desk)) = (maps::this_cpu(), requests::desk()) else { return NEXT };
    let packet = &mut desk.packet;
    if !frame.parse_quickly(framing, packet) && !frame.parse_thoroughly(framing, packet) {
        return NEXT;
    }
    action(frame, http::judge(frame, desk, cpu))
}
