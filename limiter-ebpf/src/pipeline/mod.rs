//! The way of a packet, at every hook: parse, cache, match, lists, fragments, challenge, rules, act.
//!
//! One [`Context`] goes down, and one [`Verdict`] comes back. Until a stage needs a hash map or a list,
//! nothing here makes a call: with the mitigations that most CPUs need, a return costs about as much
//! as a whole refusal from the cache.

mod cache;
mod cap;
mod challenge;
mod charge;
pub mod context;
mod cookie;
pub mod count;
mod diagnostics;
mod fleet;
mod fragments;
mod handshake;
mod heavy;
mod keys;
pub mod lists;
pub mod matching;
pub mod queue;
pub mod reject;
mod repeats;
pub mod rules;
pub mod ticket;
mod truncate;
pub mod verdict;

use limiter_common::settings::PacketKind;

use self::{
    context::{Context, Hook, Place},
    verdict::Verdict,
};
use crate::{
    clock,
    policy::settings,
    raw::frame::Frame,
    wire::{packet::Packet, parse},
};

#[inline(always)]
pub fn judge(hook: Hook<impl Frame>, context: &mut Context) -> Verdict {
    let Hook { frame, is_l3, place } = hook;
    // In the driver, the packets of which floods are made meet the cache without being stored.
    let cached = match place {
        Place::Driver => parse::plain(
            frame,
            is_l3,
            #[inline(always)]
            |packet| cache::look_up(&packet, context),
        ),
        _ => None,
    };
    if cached == Some(Verdict::Refused) {
        context.counters.totals.seen += 1;
        repeats::note_in_place(frame, is_l3, context);
        return Verdict::Refused;
    }
    core::hint::cold_path();
    if !parse::any(frame, is_l3, &mut context.packet) {
        context.counters.totals.seen += 1;
        return Verdict::NotIp;
    }
    restore_length(&mut context.packet);
    if place != Place::Driver {
        context.packet.unmerge(frame);
        if settings().holds && ticket::redeem(hook, &context.packet) {
            return Verdict::Released;
        }
    }
    context.counters.totals.seen += u64::from(context.packet.segments);
    let verdict = match cached {
        Some(verdict) => verdict,
        None => cache::look_up(&{ context.packet }, context),
    };
    if verdict == Verdict::Undecided {
        return act(hook, decide(frame, context), context);
    }
    repeats::identify(frame, context);
    repeats::note(context);
    if verdict == Verdict::Rejected { reject::answer(frame, context) } else { verdict }
}

/// A test run cannot be given a frame of more than a few pages, so a replay states the length.
#[inline(always)]
pub fn restore_length(packet: &mut Packet) {
    if let Some(length @ 1..) = clock::simulation().map(|run| run.length.get() as u32) {
        (packet.length, packet.datagram_length) = (length, length);
    }
}

#[inline(always)]
fn decide(frame: impl Frame, context: &mut Context) -> Verdict {
    handshake::recognise(frame, context);
    let class = matching::classify(&context.packet);
    context.take_rules(&class, matching::before_requests(class.rules, &context.packet));
    let mut verdict = lists::check(class.listing, context);
    if verdict == Verdict::Undecided && context.packet.kind == PacketKind::LaterFragment {
        verdict = fragments::follow_first(context);
    }
    if verdict == Verdict::Undecided {
        verdict = challenge::screen(frame, context);
    }
    if verdict == Verdict::Challenged {
        return verdict;
    }
    repeats::identify(frame, context);
    if verdict == Verdict::Undecided {
        verdict = rules::apply_with_caps(frame, context);
    }
    if verdict == Verdict::Undecided {
        verdict = rules::follow_connection(frame, context);
    }
    repeats::note(context);
    verdict
}

#[inline(always)]
fn act(hook: Hook<impl Frame>, verdict: Verdict, context: &mut Context) -> Verdict {
    let verdict = queue::hold_if_delayed(hook, verdict, context);
    fragments::remember_first(verdict, context);
    handshake::conclude(verdict, context);
    cap::conclude(hook.frame, verdict, context);
    if verdict == Verdict::Rejected { reject::answer(hook.frame, context) } else { verdict }
}
