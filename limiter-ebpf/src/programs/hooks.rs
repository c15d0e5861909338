//! The programs that the agent attaches. Most make a [`Hook`], and turn a verdict into an action.
//! Those that end in `_ip` are for interfaces whose frames have no link header.
//!
//! aya wraps each in a function of its own, and without `inline` a large one would cost a call.

use aya_ebpf::{
    bindings::{
        TC_ACT_SHOT, TC_ACT_UNSPEC,
        xdp_action::{XDP_DROP, XDP_PASS, XDP_TX},
    },
    macros::{classifier, xdp},
    programs::{TcContext, XdpContext},
};
use bytemuck::Zeroable;
use limiter_common::{queue::Ticket, tcp::splice::Injection};

use crate::{
    features::{
        challenge::splice::{SPLICE_SCRATCH, inbound, outbound},
        conn_limit,
        delay::ticket,
        reply,
    },
    pipeline::{self, context::CONTEXT},
    raw::{
        frame::Frame,
        per_cpu::{Borrowed, PerCpu},
        tc::TcFrame,
        xdp::XdpFrame,
    },
    shared::{maps::ROUTES, policy::settings},
    verdict::Action,
    wire::hook::{Hook, Place},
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

/// Only for a program that the agent attaches to an interface, or runs in a simulation.
#[inline(always)]
#[expect(unsafe_code, reason = "an atomic instruction would add a third to the cheapest refusal")]
fn borrow_at_hook<T: Zeroable>(map: &PerCpu<T>) -> Option<Borrowed<T>> {
    // On Linux 6.1 a test run can be preempted.
    if settings().simulated {
        return map.borrow();
    }
    // SAFETY: the kernel runs an attached XDP or TC program with softirqs off, so nothing preempts it.
    // That is not so under PREEMPT_RT, where the agent refuses to start.
    unsafe { map.borrow_unpreempted() }
}

#[inline(always)]
fn at_xdp(hook: Hook<XdpFrame>) -> u32 {
    let Some(mut context) = borrow_at_hook(&CONTEXT) else { return XDP_PASS };
    match pipeline::judge(hook, context.get()).action() {
        Action::Pass => XDP_PASS,
        Action::Drop => XDP_DROP,
        Action::Bounce => XDP_TX,
    }
}

/// `TC_ACT_UNSPEC` passes a packet without keeping it from other programs on the hook.
#[inline(always)]
fn at_tc(hook: Hook<TcFrame>) -> i32 {
    let Some(mut context) = borrow_at_hook(&CONTEXT) else { return TC_ACT_UNSPEC };
    let verdict = match hook.place {
        Place::Requests => pipeline::requests::judge(hook, context.get()),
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
            reply::mark(frame);
            frame.bounce()
        }
    }
}

/// After our other programs at ingress, while there may be spliced connections.
#[classifier]
#[inline(always)]
pub fn limiter_in(frame: TcContext) -> i32 {
    splice_in(frame.into(), false)
}

#[classifier]
#[inline(always)]
pub fn limiter_in_ip(frame: TcContext) -> i32 {
    splice_in(frame.into(), true)
}

/// Likewise, at egress.
#[classifier]
#[inline(always)]
pub fn limiter_out(frame: TcContext) -> i32 {
    splice_out(frame.into(), false)
}

#[classifier]
#[inline(always)]
pub fn limiter_out_ip(frame: TcContext) -> i32 {
    splice_out(frame.into(), true)
}

#[inline(always)]
fn splice_in(frame: TcFrame, is_l3: bool) -> i32 {
    let Some(mut scratch) = borrow_at_hook(&SPLICE_SCRATCH) else { return TC_ACT_UNSPEC };
    tc_action(inbound::translate(frame, is_l3, scratch.get()), frame)
}

#[inline(always)]
fn splice_out(frame: TcFrame, is_l3: bool) -> i32 {
    // Our own replies are numbered for the client already.
    if frame.take_own_mark() {
        return TC_ACT_UNSPEC;
    }
    let Some(mut scratch) = borrow_at_hook(&SPLICE_SCRATCH) else { return TC_ACT_UNSPEC };
    tc_action(outbound::translate(frame, is_l3, scratch.get()), frame)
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
    conn_limit::command::answer(frame.into()).into()
}

/// Likewise. It is a program of its own, because only a kernel that has Multipath TCP accepts it.
#[classifier]
#[inline(always)]
pub fn limiter_mptcp(frame: TcContext) -> i32 {
    conn_limit::command::read_multipath_key(frame.into()).into()
}

/// These two do nothing. They hold the old and the new place while the agent moves a program to the front of
/// a hook, since the kernel lets no program be on one hook twice.
#[classifier]
#[inline(always)]
pub fn limiter_idle_a(_: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

#[classifier]
#[inline(always)]
pub fn limiter_idle_b(_: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

/// It does nothing either. The agent binds the table of splices to it, and attaches it without a link, so that
/// the table outlives a crash.
#[classifier]
#[inline(always)]
pub fn limiter_keep(_: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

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
