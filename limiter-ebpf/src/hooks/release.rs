//! TC ingress on the agent's own TAP, where held frames come back.

use aya_ebpf::{bindings::TC_ACT_SHOT, macros::classifier, programs::TcContext};
use limiter_common::queue::Ticket;

use crate::{
    act::ticket,
    raw::{
        frame::{Frame, TcFrame},
        queue,
        rewrite::Rewrite,
    },
};

#[classifier]
pub fn limiter_release(context: TcContext) -> i32 {
    let frame = TcFrame(context.skb.skb);
    let route = frame.copy(0).map(u32::from_be_bytes).and_then(queue::route);
    let Some(route) = route else { return TC_ACT_SHOT };
    if !frame.store(0, route.addresses.len() as u32, &route.addresses) {
        return TC_ACT_SHOT;
    }
    if route.ticket != Ticket::NONE {
        ticket::issue(route.ticket);
    }
    frame.arrive_on(route.interface)
}
