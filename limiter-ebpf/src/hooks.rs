//! The programs that the agent attaches. Most make a [`Hook`], and turn a verdict into an action.
//! Those that end in `_ip` are for interfaces whose frames have no link header.
//!
//! aya wraps each in a function of its own, and without `inline` a large one would cost a call.

use aya_ebpf::{
    bindings::{
        TC_ACT_SHOT, TC_ACT_UNSPEC,
        xdp_action::{XDP_DROP, XDP_PASS, XDP_TX},
    },
    macros::{classifier, map, xdp},
    maps::Array,
    programs::{TcContext, XdpContext},
};
use limiter_common::{
    queue::{Route, Ticket},
    tcp::splice::Injection,
};

use crate::{
    http, open,
    pipeline::{
        self,
        context::{CONTEXT, Hook, Place},
        reject, ticket,
        verdict::Action,
    },
    raw::{frame::Frame, maps::MAPPABLE, tc::TcFrame, xdp::XdpFrame},
    splice::{inbound, outbound},
};

#[xdp(frags)]
#[inline(always)]
pub fn limiter_xdp(frame: XdpContext) -> u32 {
    at_xdp(Hook { frame: frame.into(), is_l3: false, place: Place::Driver })
}

#[xdp(frags)]
#[inline(always)]
pub fn limiter_skb(frame: XdpContext) -> u32 {
    at_xdp(Hook { frame: frame.into(), is_l3: false, place: Place::Stack })
}

#[xdp(frags)]
#[inline(always)]
pub fn limiter_skb_ip(frame: XdpContext) -> u32 {
    at_xdp(Hook { frame: frame.into(), is_l3: true, place: Place::Stack })
}

#[classifier]
#[inline(always)]
pub fn limiter_tc(frame: TcContext) -> i32 {
    at_tc(Hook { frame: frame.into(), is_l3: false, place: Place::Stack })
}

#[classifier]
#[inline(always)]
pub fn limiter_tc_ip(frame: TcContext) -> i32 {
    at_tc(Hook { frame: frame.into(), is_l3: true, place: Place::Stack })
}

/// After the main hook, while some rule counts requests. Only at TC can a program send a response and
/// also pass a reset to the server.
#[classifier]
#[inline(always)]
pub fn limiter_http(frame: TcContext) -> i32 {
    at_tc(Hook { frame: frame.into(), is_l3: false, place: Place::Requests })
}

#[classifier]
#[inline(always)]
pub fn limiter_http_ip(frame: TcContext) -> i32 {
    at_tc(Hook { frame: frame.into(), is_l3: true, place: Place::Requests })
}

#[inline(always)]
fn at_xdp(hook: Hook<XdpFrame>) -> u32 {
    let Some(mut context) = CONTEXT.borrow() else { return XDP_PASS };
    match pipeline::judge(hook, context.get()).action() {
        Action::Pass => XDP_PASS,
        Action::Drop => XDP_DROP,
        Action::Bounce => XDP_TX,
    }
}

/// `TC_ACT_UNSPEC` passes a packet without keeping it from other programs on the hook.
#[inline(always)]
fn at_tc(hook: Hook<TcFrame>) -> i32 {
    let Some(mut context) = CONTEXT.borrow() else { return TC_ACT_UNSPEC };
    let verdict = match hook.place {
        Place::Requests => http::judge(hook, context.get()),
        _ => pipeline::judge(hook, context.get()),
    };
    tc_action(verdict.action(), hook.frame)
}

#[inline(always)]
fn tc_action(action: Action, frame: TcFrame) -> i32 {
    match action {
        Action::Pass => TC_ACT_UNSPEC,
        Action::Drop => TC_ACT_SHOT,
        Action::Bounce => {
            reject::mark_reply(frame);
            frame.bounce()
        }
    }
}

/// After our other programs at ingress, while there may be spliced connections.
#[classifier]
#[inline(always)]
pub fn limiter_in(frame: TcContext) -> i32 {
    let frame = frame.into();
    tc_action(inbound::translate(frame, false), frame)
}

#[classifier]
#[inline(always)]
pub fn limiter_in_ip(frame: TcContext) -> i32 {
    let frame = frame.into();
    tc_action(inbound::translate(frame, true), frame)
}

/// Likewise, at egress.
#[classifier]
#[inline(always)]
pub fn limiter_out(frame: TcContext) -> i32 {
    let frame = frame.into();
    tc_action(outbound::translate(frame, false), frame)
}

#[classifier]
#[inline(always)]
pub fn limiter_out_ip(frame: TcContext) -> i32 {
    let frame = frame.into();
    tc_action(outbound::translate(frame, true), frame)
}

/// Attached to nothing. The agent runs it on a frame that ends in an [`Injection`], and it returns
/// whether that was sent. A packet socket could not make a frame arrive.
#[classifier]
#[inline(always)]
pub fn limiter_inject(frame: TcContext) -> i32 {
    let frame = TcFrame::from(frame);
    let length = frame.len().wrapping_sub(size_of::<Injection>() as u32);
    let Some(injection) = frame.copy::<[u8; 8]>(length).filter(|_| frame.cut_to(length)) else {
        return 0;
    };
    let Injection { interface, is_inbound } = bytemuck::cast(injection);
    if is_inbound != 0 {
        return frame.receive_copy(interface).into();
    }
    frame.mark_as_own();
    frame.send_copy(interface).into()
}

/// Attached to nothing. The agent runs it on a command about open connections, and it returns whether
/// it has answered.
#[classifier]
#[inline(always)]
pub fn limiter_open(frame: TcContext) -> i32 {
    open::command::answer(frame.into()).into()
}

#[map]
static ROUTES: Array<Route> = Array::with_max_entries(1, MAPPABLE);

/// On the agent's own TAP, where held frames come back.
#[classifier]
#[inline(always)]
pub fn limiter_release(frame: TcContext) -> i32 {
    let frame = TcFrame::from(frame);
    let route = frame.copy(0).and_then(|number| ROUTES.get(u32::from_be_bytes(number)));
    let Some(route) = route else { return TC_ACT_SHOT };
    if !frame.store(0, route.addresses.len() as u32, &route.addresses) {
        return TC_ACT_SHOT;
    }
    if route.ticket != Ticket::NONE {
        ticket::issue(route.ticket);
    }
    frame.arrive_on(route.interface)
}
