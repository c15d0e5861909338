//! The path of a segment through the HTTP program. The main hook stops at the first rule that may count
//! the segment as a request. This reads the request, and applies that rule and the ones after it.

use limiter_common::{
    counters::List,
    http::Flow,
    rule::{Action, RuleSet},
    settings::PacketKind,
    tcp::cookie::Handshake,
    time::Span,
};

use super::{context::Context, lists, restore_length, rules};
use crate::{
    facts::{Facts, PacketClock},
    features::{
        delay::{
            queue::{self, Delay},
            ticket,
        },
        http::{EXCHANGE, body, flow, openings, read, refuse},
        reply,
    },
    matching,
    raw::{global::global_fn, tc::TcFrame},
    shared::policy::{rules_for_port, settings},
    stats::count,
    verdict::Verdict,
    wire::{hook::Hook, parse},
};

#[inline(always)]
pub fn judge(hook: Hook<TcFrame>, context: &mut Context) -> Verdict {
    let (Context { draft, admission, facts, counters, .. }, frame) = (context, hook.frame);
    let request_rules = settings().request_rules;

    // 1. Parse and match. The main hook is another program, and may have run on another CPU.
    if !parse::frame(frame, hook.is_l3, &mut facts.packet) || !facts.packet.is_tcp() {
        return Verdict::Pass;
    }
    body::note_if_response(frame, &facts.packet);
    if (rules_for_port(facts.packet.port()) & request_rules).is_empty() {
        return Verdict::Pass;
    }
    let class = matching::rules::classify(&facts.packet);
    if (class.rules & request_rules).is_empty()
        || lists::naming(class.listing, &facts.packet) == Some(List::Allow)
    {
        return Verdict::Pass;
    }
    restore_length(&mut facts.packet);
    facts.packet.count_gro_segments(frame);
    (facts.clock, facts.handshake) = (PacketClock::UNREAD, Handshake::NONE);
    (facts.class, facts.is_second_pass) = (class, true);
    let left = matching::rules::for_http_program(class.rules, &facts.packet);

    // 2. A connection that has had our response is answered from here until it ends.
    let Some(mut exchange) = EXCHANGE.borrow() else { return Verdict::Pass };
    let exchange = exchange.get();
    flow::recall(&facts.packet, exchange);
    if exchange.is_closing(facts.clock.now()) {
        return refuse::linger(frame, facts, exchange, draft, counters);
    } else if facts.packet.payload_length() == 0 || ticket::redeem(hook, &facts.packet) {
        return Verdict::Pass;
    }

    // 3. Read the request. A retransmission is charged only by the rules that it has not paid yet.
    openings::count(frame, left & request_rules, &facts.packet, counters);
    let met = read::request(frame, left & request_rules, &facts.packet, exchange, counters);
    let charges = if met.is_empty() { 0 } else { read::identify(exchange, &mut facts.identities) };
    let (facts, packet) = (&*facts, &facts.packet);
    let mut owed = met;
    if exchange.flow.was_charged(exchange.start, charges) {
        if facts.clock.now() < exchange.flow.until {
            // Its first copy is still being held.
            return Verdict::Drop;
        }
        owed = owed & exchange.flow.unpaid;
    }

    // 4. The rules, in order, until one refuses.
    let delay = &mut admission.delay;
    *delay = Delay::NONE;
    let refusal = rules::apply_rates((left & !request_rules) | owed, facts, delay, counters);
    let unpaid =
        refusal.map_or(RuleSet::NONE, |refusal| owed & !owed.before(refusal.rule.as_set()));
    if unpaid != owed {
        exchange.flow = Flow::charged(exchange.start, charges, unpaid, delay.due);
        flow::remember(packet, &exchange.flow);
    }

    // 5. Hold a request that must wait, or tell the client of a refusal.
    let verdict = refusal.map_or(Verdict::Pass, |refusal| Verdict::refused_by(refusal.rule));
    match queue::hold(hook, verdict, *delay, packet, counters) {
        Verdict::Reject(rule) if !reply::is_for_this_host(frame, packet) => {
            count::answer(rule, false, packet, counters)
        }
        Verdict::Reject(rule) if rule.action == Action::Respond => {
            let wait = retry_after(exchange.met, facts);
            refuse::respond(frame, (rule, wait), facts, exchange, draft, counters)
        }
        Verdict::Reject(rule) => refuse::reset(frame, rule, facts, exchange, draft, counters),
        verdict => verdict,
    }
}

global_fn!(
    /// How long the client should wait. Its retry comes on a new connection, and meets the rules before
    /// and after the one that refused it. `met` are the rules that count this request.
    fn retry_after(met: RuleSet, facts: &Facts) -> Span {
        let of_syn = matching::rules::by_kind_and_port(PacketKind::TcpOpening, facts.packet.port());
        let of_syn =
            matching::rules::narrow(of_syn, &facts.packet).rules & !settings().request_rules;
        rules::next_admission(of_syn | met, facts) - facts.clock.now()
    }
);
