//! Answering a SYN with a cookie, in place of judging it. What follows is [`handshake`](super::handshake)'s.

use aya_ebpf::{macros::map, maps::Array};
use bytemuck::Zeroable;
use limiter_common::{
    counters::{Failure, Verdict as RuleVerdict},
    rule::MAX_RULES,
    settings::PacketKind,
    tcp::{
        cookie::{Epoch, Handshake, Terms, WINDOW_SCALE},
        options::Offer,
    },
};

use super::{context::Context, cookie, count, handshake, rules, verdict::Verdict};
use crate::{
    policy::{self, settings},
    raw::{atomic::Word, frame::Frame, global::global_fn},
    store::{budgets, splices},
    wire::{
        options,
        segment::{ACK, FIN, OptionWords, RST, SYN, Segment},
    },
};

/// By slot: the state of each rule's rate of SYNs that go unchallenged.
#[map]
static UNCHALLENGED: Array<Word> = Array::with_max_entries(MAX_RULES as u32, 0);

/// Undecided if the rules are to judge the packet.
#[inline(always)]
pub fn screen(frame: impl Frame, context: &mut Context) -> Verdict {
    let fitting = context.matched & settings().challenge_rules;
    // The first test lets the verifier leave out the rest.
    if settings().challenge_rules.is_empty()
        || fitting.is_empty()
        || context.packet.kind == PacketKind::LaterFragment
    {
        return Verdict::Undecided;
    }
    let always = fitting & settings().always_challenge_rules;
    context.challenger = if always.is_empty() { fitting } else { always }.only_first();
    if context.handshake != Handshake::NONE {
        return handshake::reserve(context);
    } else if always.is_empty() && is_spared(context) {
        return Verdict::Undecided;
    }
    match rules::earlier_refusal(frame, context) {
        Verdict::Undecided => answer(frame, context),
        refused => refused,
    }
}

global_fn!(
    fn is_spared(context: &mut Context) -> bool {
        let (slot, now) = (context.challenger.first(), context.now());
        let meter = &policy::rule(slot).unchallenged;
        (context.packet.kind.shows_source() && handshake::is_proven(&context.packet, now))
            || UNCHALLENGED
                .get(slot.index() as u32)
                .is_none_or(|word| budgets::take(meter, word, 1, now))
    }
);

#[inline(always)]
fn answer(frame: impl Frame, context: &mut Context) -> Verdict {
    let is_answered = read_syn(frame, context) && {
        let offer = options::offer(&context.options);
        let (epoch, terms) = (Epoch::at(context.now()), Terms::of(offer));
        let handshake = Handshake { client: context.segment.sequence, cookie: terms.0.into() };
        let cookie = cookie::make(context, handshake, epoch);
        if let Some(issuer) = splices::issuer().filter(|issuer| issuer.last_issued.get() < epoch.0)
        {
            issuer.last_issued.set(epoch.0);
        }
        send_cookie(frame, context, cookie, bytemuck::cast(offer))
    };
    let ruling = if is_answered { RuleVerdict::Challenged } else { RuleVerdict::Dropped };
    count::traffic(context.challenger.first(), ruling, &context.packet, &mut context.counters);
    if is_answered { Verdict::Challenged } else { Verdict::Refused }
}

global_fn!(
    /// False if it is no SYN that a client would send, or nobody could get the answer.
    fn read_syn(frame: impl Frame, context: &mut Context) -> bool {
        let Context { packet, draft, segment, options, .. } = context;
        let is_plain =
            packet.kind == PacketKind::TcpOpening && !packet.is_fragment() && packet.segments == 1;
        *segment = Segment::read(frame, packet).filter(|_| is_plain).unwrap_or(Segment::zeroed());
        segment.flags & (SYN | RST | FIN) == SYN
            && draft.address_to_sender(frame, packet)
            && options::read(frame, packet, options)
    }
);

global_fn!(
    /// It has only options that the SYN had, and so is no longer. Its window is shut until the server's is known.
    fn send_cookie(frame: impl Frame, context: &mut Context, cookie: u32, theirs: u32) -> bool {
        let (Context { packet, draft, segment, .. }, theirs) =
            (&mut *context, bytemuck::cast::<_, Offer>(theirs));
        let fits =
            frame.mtu_of(0).unwrap_or(0).saturating_sub(packet.family.ip_header_length() + 20);
        let ours = Offer {
            segment_size: if theirs.segment_size == 0 {
                0
            } else {
                fits.min(u16::MAX.into()) as u16
            },
            window_scale: theirs.scale().map_or(Offer::UNSCALED, |_| WINDOW_SCALE),
            ..theirs
        };
        let reply = segment.reply(cookie, segment.sequence.wrapping_add(1), SYN | ACK, 0);
        let length = reply.write_options(draft, packet, &OptionWords(ours.words()));
        let is_replaced = draft.replace(frame, packet, length, 0).is_some();
        context.counters.fail(Failure::Reply, !is_replaced);
        is_replaced
    }
);
