//! `max_open`. A SYN needs a slot on its key's list, and so does the ACK that completes a handshake:
//! its slot may have lapsed, or there may have been no room to give it one.

use bytemuck::{Zeroable, cast};
use limiter_common::{
    counters::Failure,
    open::{Backend, Found, GRACE, IS_UNTRACED, Sight},
    rule::{Rule, RuleSet},
    settings::PacketKind,
    state::Key,
    tcp::{cookie::Handshake, ends::Ends},
    time::{Moment, Span},
};

use super::{charge, context::Context, keys, matching, verdict::Verdict};
use crate::{
    open::{
        lists::{self, Admission, Claim},
        samples, sockets,
    },
    policy::{self, rules_for_port, settings},
    raw::{bounds::opaque, frame::Frame, global::global_fn},
    wire::{
        packet::Packet,
        segment::{ACK, FIN, RST, SYN, Segment},
    },
};

/// For how long a SYN counts that no known listener takes. That is time for the agent to trace it to a
/// container, and too little for a closed port to use up a client's slots.
const SHORT_GRACE: Span = Span(Span::SECOND.0 / 100);

/// The verifier leaves out all of this if not.
#[inline(always)]
fn is_on() -> bool {
    !settings().cap_rules.is_empty()
}

/// Whether the rule in hand has a cap, and the packet may open a connection.
#[inline(always)]
pub fn is_due(context: &Context) -> bool {
    is_on()
        && !(context.rules.only_first() & settings().cap_rules).is_empty()
        && (context.packet.kind == PacketKind::TcpOpening || context.packet.kind.is_unparsed())
}

/// For a packet that [`is_due`]. Unless it `claims`, nothing is stored, and no penalty starts.
#[inline(always)]
pub fn refuses_opening(frame: impl Frame, claims: bool, context: &mut Context) -> bool {
    let outlook = begin_opening(frame, context);
    // A connection whose ports are always hidden could never be counted.
    if outlook == Admission::Uncounted {
        return true;
    }
    let has_penalty = policy::rule(context.rules.first()).penalty != Span::ZERO;
    if has_penalty && charge::is_penalised(context) {
        return true;
    } else if has_penalty && !claims {
        // Only a completed handshake is to earn one.
        return false;
    }
    let admission =
        if outlook == Admission::Full { outlook } else { admit_opening(frame, claims, context) };
    if has_penalty && admission == Admission::SurelyFull {
        charge::penalise(context);
    }
    admission.is_refusal()
}

global_fn!(
    /// `Full` if a recent refusal stands, so that a flood's SYN needs no further call. `Uncounted` if
    /// its ports are hidden.
    fn begin_opening(frame: impl Frame, context: &mut Context) -> Admission {
        match begin_visit(frame, context) {
            false => Admission::Uncounted,
            true if context.visit.ends.server_port() != 0 && lists::is_full(&context.visit) => {
                Admission::Full
            }
            true => Admission::Admitted,
        }
    }
);

global_fn!(
    fn begin_segment(frame: impl Frame, context: &mut Context) -> bool {
        begin_visit(frame, context)
    }
);

/// False if the packet does not show its ports.
#[inline(always)]
fn begin_visit(frame: impl Frame, context: &mut Context) -> bool {
    let rule = policy::rule(context.rules.first());
    context.key = keys::key(rule, context);
    context.visit.now = context.now();
    (context.visit.key, context.visit.cap) =
        (Key { rule: rule.cap_id, ..context.key }, rule.max_open);
    let ends = ends_of(frame, &context.packet).filter(|_| context.packet.kind.shows_port());
    ends.map(|ends| context.visit.ends = ends).is_some()
}

#[inline(always)]
fn ends_of(frame: impl Frame, packet: &Packet) -> Option<Ends> {
    // The verifier wants an offset that is well short of 64 KiB.
    let offset = opaque(packet.transport_offset.into());
    let in_place = if offset < 4096 { frame.peek(offset as u32) } else { None };
    let ports: [u8; 4] = in_place.or_else(|| frame.copy(offset as u32))?;
    let Packet { source, destination, family, .. } = *packet;
    Some(Ends { client: source, server: destination, family, ports: cast(ports) })
}

global_fn!(
    fn admit_opening(frame: impl Frame, claims: bool, context: &mut Context) -> Admission {
        let visit = &mut context.visit;
        if visit.ends.server_port() == 0 {
            return Admission::Admitted;
        }
        visit.search.begin(visit.ends, Backend::zeroed());
        let found = if claims { sockets::locate(frame, &mut visit.search) } else { Found::Nothing };
        let grace = match (found, visit.search.sight) {
            (Found::Nothing, Sight::LEARNING) if claims => SHORT_GRACE,
            (Found::Nothing, _) | (Found::Listener, Sight::BLIND) => Span::ZERO,
            _ => GRACE,
        };
        visit.claim = match grace {
            Span::ZERO => Claim::None,
            _ if context.handshake != Handshake::NONE => Claim::Proven,
            _ => Claim::Unproven,
        };
        if claims { claim(frame, found, grace, context) } else { lists::admit(frame, visit) }
    }
);

/// `found` is from the visit's search.
#[inline(always)]
fn claim(frame: impl Frame, found: Found, grace: Span, context: &mut Context) -> Admission {
    let visit = &mut context.visit;
    visit.backend = if found.is_connection() { visit.search.backend } else { Backend::zeroed() };
    (visit.counts_until, visit.is_promised) = (visit.now + grace, found == Found::Cookie);
    let admission = lists::admit(frame, visit);
    if !admission.is_refusal() {
        context.claimed |= context.rules.only_first();
    }
    // A SYN that goes uncounted is no loss, since its handshake is judged again.
    let is_lost = matches!(admission, Admission::Uncounted | Admission::Busy)
        && matches!(context.visit.claim, Claim::Proven | Claim::Forced);
    context.counters.fail(Failure::NotCounted, is_lost);
    admission
}

/// The rules whose caps concern a segment that is no SYN.
#[inline(always)]
pub fn followers(packet: &Packet) -> RuleSet {
    if is_on() && packet.kind == PacketKind::Tcp {
        rules_for_port(packet.port) & settings().cap_rules
    } else {
        RuleSet::NONE
    }
}

/// For one of the [`followers`]. It never refuses a segment of a connection that is open.
#[inline(always)]
pub fn refuses_segment(frame: impl Frame, context: &mut Context) -> bool {
    !is_known(frame, context)
        && fits(context)
        && begin_segment(frame, context)
        && follow(frame, context)
}

global_fn!(
    /// Nearly every segment ends here.
    fn is_known(frame: impl Frame, context: &Context) -> bool {
        let cap = policy::rule(context.rules.first()).cap_id;
        ends_of(frame, &context.packet)
            .and_then(|ends| lists::find(cap, &ends))
            .is_some_and(lists::has_socket)
    }
);

global_fn!(
    fn fits(context: &mut Context) -> bool {
        let class = matching::narrow(context.rules.only_first(), &context.packet);
        context.groups = class.groups;
        !class.rules.is_empty()
    }
);

global_fn!(
    fn follow(frame: impl Frame, context: &mut Context) -> bool {
        // A header that goes on in the next fragment could complete a handshake unseen.
        let Some(flags) = begin_search(frame, context).checked_sub(1) else {
            return context.packet.is_fragment();
        };
        let (rule, visit) = (policy::rule(context.rules.first()), &mut context.visit);
        let found = sockets::locate(frame, &mut visit.search);
        let may_complete = visit.search.may_have_cookie;
        visit.claim = match found {
            Found::Open if !sockets::is_inbound(frame, &mut visit.search) => return false,
            Found::Open => Claim::Forced,
            Found::HalfOpen if !may_complete => Claim::None,
            Found::HalfOpen | Found::Cookie => handshake_claim(rule),
            Found::Nothing | Found::Listener => {
                note_absence(
                    frame,
                    flags as u8 & (FIN | RST) != 0,
                    found == Found::Nothing,
                    context,
                );
                return false;
            }
        };
        claim(frame, found, GRACE, context).is_refusal() && may_complete
    }
);

#[inline(always)]
fn handshake_claim(rule: &Rule) -> Claim {
    if rule.dry_run { Claim::Forced } else { Claim::Proven }
}

global_fn!(
    /// One more than the segment's flags, or zero if its header is not whole.
    fn begin_search(frame: impl Frame, context: &mut Context) -> u32 {
        let Some(segment) = Segment::read(frame, &context.packet) else { return 0 };
        let search = &mut context.visit.search;
        search.begin(context.visit.ends, Backend::zeroed());
        search.numbers = [segment.sequence, segment.acknowledgement];
        search.may_have_cookie = segment.flags & (SYN | RST | ACK) == ACK;
        u32::from(segment.flags) + 1
    }
);

global_fn!(
    /// No socket has shown yet for a connection whose client has gone on from its SYN. Believing a
    /// FIN or a reset is safe here: if a socket does show, it counts.
    fn note_absence(
        frame: impl Frame,
        is_closing: bool,
        is_untraced: bool,
        context: &Context,
    ) -> bool {
        let visit = &context.visit;
        let Some(connection) = lists::find(visit.key.rule, &visit.ends) else { return false };
        if is_closing {
            lists::lapse(connection);
        } else {
            // On a busy host the handshake can outlast a short grace.
            let until = connection.counts_until.get();
            if visit.now.0 < until || (is_untraced && until != Moment::UNSET.0) {
                connection.counts_until.set((visit.now + GRACE).0);
                connection.flags.set_bits(if is_untraced { IS_UNTRACED } else { 0 });
            }
            samples::offer(&visit.ends, true, frame.interface(), visit.now);
        }
        true
    }
);

/// Fits the slots that the packet has claimed to what became of it.
#[inline(always)]
pub fn conclude(frame: impl Frame, verdict: Verdict, context: &mut Context) {
    if !is_on() || context.claimed.is_empty() {
        return;
    }
    match verdict {
        Verdict::Undecided => drop(sample(frame, context)),
        Verdict::Held => reschedule_all((context.due + GRACE).0, context),
        _ => reschedule_all(Moment::UNSET.0, context),
    }
}

global_fn!(
    fn sample(frame: impl Frame, context: &Context) -> bool {
        let is_opening = context.packet.kind == PacketKind::TcpOpening;
        if is_opening {
            samples::offer(&context.visit.ends, false, frame.interface(), context.visit.now);
        }
        is_opening
    }
);

global_fn!(
    fn reschedule_all(until: u64, context: &mut Context) {
        for _ in 0..settings().rule_count {
            if !reschedule_first(until, context) {
                break;
            }
        }
    }
);

global_fn!(
    /// False if it was the last.
    fn reschedule_first(until: u64, context: &mut Context) -> bool {
        let cap = policy::rule(context.claimed.first()).cap_id;
        if let Some(connection) = lists::find(cap, &context.visit.ends) {
            match Moment(until) {
                Moment::UNSET => lists::lapse(connection),
                _ => connection.counts_until.set(until),
            }
        }
        context.claimed = context.claimed.without_first();
        !context.claimed.is_empty()
    }
);
