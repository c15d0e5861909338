//! The HTTP program's part of a packet's way. The main hook stops at the first rule that may count a
//! segment as a request, and this goes on from there: it [`read`]s the request, applies the rules
//! that are left, and may [`refuse`] it. A [`flow`] is what it remembers of a connection.

mod exchange;
mod flow;
mod heads;
mod read;
mod refuse;
mod respond;
mod scan;

use bytemuck::Zeroable;
use limiter_common::{counters::List, rule::RuleSet, settings::PacketKind};

use self::{
    exchange::{EXCHANGE, Exchange},
    flow::Flow,
};
use crate::{
    clock,
    pipeline::{
        self,
        context::{Context, Hook},
        lists, matching, queue, rules, ticket,
        verdict::Verdict,
    },
    policy::{self, settings},
    raw::{global::global_fn, tc::TcFrame},
    wire::{
        parse,
        segment::{RST, Segment},
    },
};

#[inline(always)]
pub fn judge(hook: Hook<TcFrame>, context: &mut Context) -> Verdict {
    if !parse::any(hook.frame, hook.is_l3, &mut context.packet) {
        return Verdict::NotIp;
    }
    let Some(mut exchange) = EXCHANGE.borrow() else { return Verdict::Undecided };
    let exchange = exchange.get();
    if !find_request_rules(hook.frame, exchange, context) {
        return Verdict::Undecided;
    }
    flow::recall(&context.packet, &exchange.segment, &mut exchange.flow);
    if exchange.flow.is_closing(&exchange.segment, context.now) {
        return refuse::linger(hook.frame, exchange, context);
    } else if context.packet.payload_length() == 0 {
        return Verdict::Undecided;
    } else if settings().holds && ticket::redeem(hook, &context.packet) {
        return Verdict::Released;
    }
    let request = read::request(hook.frame, exchange, context);
    if exchange.flow.was_charged(exchange.start, request) {
        if context.now < exchange.flow.until {
            // Its first copy is still being held.
            return Verdict::Superfluous;
        }
        context.rules = context.rules & (!settings().request_rules | exchange.flow.unpaid);
    }
    let owed = context.rules & settings().request_rules;
    let verdict = apply_the_rest(context);
    let unpaid = context.rules & owed;
    if unpaid != owed {
        exchange.flow = Flow::charged(exchange.start, request, unpaid, context.due);
        flow::remember(&context.packet, &exchange.segment, &exchange.flow);
    }
    match queue::hold_if_delayed(hook, verdict, context) {
        Verdict::Rejected => refuse::answer(hook.frame, exchange, context),
        verdict => verdict,
    }
}

global_fn!(
    /// False if the main hook has judged the packet alone.
    fn find_request_rules(frame: TcFrame, exchange: &mut Exchange, context: &mut Context) -> bool {
        let packet = &mut context.packet;
        if !matches!(packet.kind, PacketKind::Tcp | PacketKind::TcpOpening)
            || (policy::rules_for_port(packet.port) & settings().request_rules).is_empty()
        {
            return false;
        }
        let class = matching::classify(packet);
        let requests = class.rules & settings().request_rules;
        if requests.is_empty() || lists::naming(class.listing, packet) == Some(List::Allow) {
            return false;
        }
        pipeline::restore_length(packet);
        packet.unmerge(frame);
        // A broken header still meets the later rules, but as a reset: it is neither read nor answered.
        exchange.segment =
            Segment::read(frame, packet).unwrap_or(Segment { flags: RST, ..Segment::zeroed() });
        let applied = class.rules.before(requests) | matching::never_deferred(class.rules, packet);
        context.take_rules(&class, class.rules & !applied);
        (context.probe.rule, context.now, context.syn) =
            (RuleSet::NONE, clock::now(), Zeroable::zeroed());
        true
    }
);

global_fn!(
    fn apply_the_rest(context: &mut Context) -> Verdict {
        rules::apply(context)
    }
);
