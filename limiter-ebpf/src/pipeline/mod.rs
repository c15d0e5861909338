//! The path of a packet. [`judge`] shows all of it for the main hook, and [`requests::judge`] for the
//! HTTP program, which goes on where the main hook stops.
//!
//! A stage takes the packet's [`Facts`](crate::facts::Facts), which it cannot change, and returns what
//! it found. Up to the cache nothing makes a call: with the mitigations that most CPUs need, one return
//! costs about as much as a whole refusal from the cache.

mod cache;
mod charge;
pub mod context;
mod lists;
pub mod requests;
mod rules;
mod usual;

use limiter_common::{rule::RuleSet, settings::PacketKind, tcp::cookie::Handshake};

use self::{cache::Lookup, context::Context, lists::Listed, rules::Admission};
use crate::{
    facts::PacketClock,
    features::{
        challenge::{handshake, syn},
        conn_limit,
        delay::{queue, ticket},
        fragments, quic, repeats, reply,
    },
    matching,
    raw::{bounds::reread_mut, frame::Frame},
    shared::clock,
    stats::count,
    verdict::Verdict,
    wire::{
        hook::{Hook, Place},
        packet::Packet,
        parse,
    },
};

#[inline(always)]
pub fn judge(hook: Hook<impl Frame>, context: &mut Context) -> Verdict {
    let (Context { facts, cache, counters, .. }, frame) = (&mut *context, hook.frame);

    // 1. Parse.
    if !parse::frame(frame, hook.is_l3, &mut facts.packet) {
        counters.totals.seen += 1;
        return Verdict::Pass;
    }
    restore_length(&mut facts.packet);
    if hook.place != Place::Driver {
        facts.packet.count_gro_segments(frame);
        // A frame that comes back from a delay was judged when it first came.
        if ticket::redeem(hook, &facts.packet) {
            return Verdict::Pass;
        }
    }
    counters.totals.seen += u64::from(facts.packet.segments);
    quic::recognise(frame, &mut facts.packet);

    // 2. The refusal cache. A flood's packets end here.
    if let Some(hit) = cache.repeated_hit(&facts.packet) {
        return hit.count_drop(&facts.packet, counters);
    }
    let Context { facts, cache, counters, .. } = reread_mut(context);
    let verdict = match cache.look_up(&facts.packet) {
        Lookup::Hit(hit) => {
            let verdict = hit.count(&facts.packet, counters);
            let Verdict::Reject(_) = verdict else { return verdict };
            facts.clock = PacketClock::UNREAD;
            verdict
        }
        Lookup::Miss(reading) => {
            core::hint::cold_path();
            let Context { draft, visit, admission, failures, facts, cache, counters } =
                reread_mut(context);
            facts.clock = PacketClock::new(reading);

            // 3. Match. An ACK that brings back one of our cookies is judged as the SYN it stands for.
            facts.handshake = handshake::recognise(facts);
            if facts.handshake != Handshake::NONE {
                facts.packet.treat_as_syn();
            }
            (facts.class, facts.is_second_pass) = (matching::rules::classify(&facts.packet), false);
            *admission = Admission::NONE;
            let (facts, packet) = (&*facts, &facts.packet);
            let mut rules = matching::rules::for_main_hook(facts.class.rules, packet);

            let verdict = 'decided: {
                // 4. Lists and bans.
                let listed = lists::check(&facts.class, packet, counters);
                if let Listed::Decided(verdict) = listed {
                    break 'decided verdict;
                }
                cache.confirm_miss(if listed == Listed::No {
                    facts.class.rules
                } else {
                    RuleSet::NONE
                });

                // 5. A later fragment shares the fate of its datagram's first, and a QUIC attempt pays once.
                rules = quic::unpaid(rules, facts);
                if packet.kind == PacketKind::LaterFragment {
                    let Some(left) = fragments::follow_first(rules, facts, counters) else {
                        break 'decided Verdict::Drop;
                    };
                    rules = left;
                }

                // 6. Challenges: a SYN may need a cookie, and a cookie that is back needs a splice.
                let mut challenger = syn::challenger(facts.class.rules, packet);
                if let Some(rule) = challenger.take_if(|_| facts.handshake != Handshake::NONE) {
                    admission.is_handshake = true;
                    if !handshake::reserve_splice(rule, facts, counters) {
                        break 'decided Verdict::Reject(rule);
                    }
                }
                let challenger = challenger.filter(|&rule| syn::needs_cookie(frame, rule, facts));

                // 7. The rules, in order, until one refuses. A SYN that needs a cookie pays nothing yet.
                let refusal = match challenger {
                    None => {
                        rules::apply(frame, rules, facts, (admission, failures), visit, counters)
                    }
                    Some(_) => rules::consult(frame, rules, facts, visit, counters),
                };
                quic::note_paid(refusal.map(|refusal| refusal.rule), facts, &mut admission.delay);
                match (refusal, challenger) {
                    (Some(refusal), _) => {
                        cache.remember(refusal, facts, counters.totals.seen);
                        Verdict::refused_by(refusal.rule)
                    }
                    (None, Some(rule)) => syn::send_cookie(frame, rule, facts, draft, counters),
                    (None, None) => Verdict::Pass,
                }
            };
            if verdict == Verdict::Reply {
                return verdict;
            }

            // 8. Hold a packet that must wait, and let each feature record what became of it.
            let verdict = queue::hold(hook, verdict, admission.delay, packet, counters);
            let due = admission.delay.due;
            repeats::note(facts);
            fragments::remember_first(verdict, facts);
            if admission.is_handshake {
                handshake::settle_splice(frame, verdict, due, facts, counters);
            }
            conn_limit::settle_slots(frame, admission.slots, verdict, due, facts);
            verdict
        }
    };

    // 9. Tell the sender, if the rule that refused it says so.
    match verdict {
        Verdict::Reject(rule) => {
            let Context { draft, facts, counters, .. } = reread_mut(context);
            let is_answered = reply::answer(frame, rule, facts, draft, counters);
            count::answer(rule, is_answered, &facts.packet, counters)
        }
        verdict => verdict,
    }
}

/// A test run cannot be given a frame of more than a few pages, so a replay states the length.
#[inline(always)]
fn restore_length(packet: &mut Packet) {
    if let Some(length @ 1..) = clock::simulation().map(|run| run.length.get() as u32) {
        (packet.length, packet.datagram_length) = (length, length);
    }
}
