//! Giving a connection a slot on its key's list.
//!
//! A SYN needs a slot, and so does the ACK that completes a handshake: the SYN's slot may have lapsed,
//! or there may have been no room to give it one.

use bytemuck::{NoUninit, Zeroable};
use limiter_common::{
    counters::{Counters, Failure},
    open::{Backend, Found, GRACE, IS_UNTRACED, Sight},
    rule::RuleSet,
    settings::PacketKind,
    state::Key,
    tcp::cookie::Handshake,
    time::{Moment, Span},
};

use super::{
    lists::{self, Admission, Claim, Visit},
    samples, sockets,
};
use crate::{
    facts::Facts,
    matching::{self, keys},
    raw::{frame::Frame, global::global_fn},
    shared::policy::{self, RuleRef, rules_for_port, settings},
    verdict::{Ruling, Verdict},
    wire::{
        packet::Packet,
        segment::{ACK, FIN, RST, SYN, Segment},
    },
};

/// For how long a SYN counts if no known listener takes it. That is enough for the agent to trace it to
/// a container, and too little for a closed port to use up a client's slots.
const SHORT_GRACE: Span = Span(Span::SECOND.0 / 100);

/// Whether a key has room for one more connection.
#[derive(Clone, Copy, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u32)]
pub enum Room {
    /// The packet hides its ports, so its connection could never be counted.
    Uncountable = 0,
    /// It is for port 0, where no connection can open.
    NotNeeded,
    /// Nothing says so far that the key is at its limit.
    Open,
    /// The connection has a slot now, or passes without one because the table has no room.
    Taken,
    Full,
    /// Full, and each connection has just been seen to have a socket. Only this starts a penalty.
    SurelyFull,
}

impl Room {
    #[inline(always)]
    pub fn ruling(self) -> Ruling {
        match self {
            Self::NotNeeded | Self::Open => Ruling::PASS,
            Self::Taken => Ruling::PASS_WITH_SLOT,
            // The cache could not tell the retransmission of an admitted SYN, which must pass.
            Self::Uncountable | Self::Full | Self::SurelyFull => Ruling::REFUSE_ONCE,
        }
    }

    #[inline(always)]
    fn after(admission: Admission, otherwise: Self) -> Self {
        match admission {
            Admission::Full => Self::Full,
            Admission::SurelyFull => Self::SurelyFull,
            Admission::Admitted | Admission::Uncounted | Admission::Busy => otherwise,
        }
    }
}

#[inline(always)]
fn is_on() -> bool {
    !settings().cap_rules.is_empty()
}

/// Whether the rule has a `max_open`, and the packet may open a connection.
#[inline(always)]
pub fn judges_opening(rule: RuleRef, packet: &Packet) -> bool {
    is_on()
        && rule.is_in(settings().cap_rules)
        && (packet.kind == PacketKind::TcpOpening || packet.kind.is_unparsed())
}

global_fn!(
    /// Begins the `visit` of a SYN, and says what is known without a lock or a look at the sockets. That
    /// is `Full` while a recent refusal stands, so a flood's SYNs end here.
    pub fn glance(rule: RuleRef, facts: &Facts, visit: &mut Visit) -> Room {
        begin_visit(rule, keys::key(&rule, facts), facts, visit);
        match facts.packet.port() {
            _ if !facts.packet.kind.shows_port() => Room::Uncountable,
            0 => Room::NotNeeded,
            _ if lists::is_full(visit) => Room::Full,
            _ => Room::Open,
        }
    }
);

#[inline(always)]
fn begin_visit(rule: RuleRef, key: Key, facts: &Facts, visit: &mut Visit) {
    (visit.key, visit.cap) = (Key { rule: rule.cap_id, ..key }, rule.max_open);
    (visit.ends, visit.now) = (facts.packet.ends(), facts.clock.now());
    visit.search.begin(visit.ends, Backend::zeroed());
}

/// Goes on from a [`glance`], and gives the SYN a slot if the key has one left.
#[inline(always)]
pub fn take_slot(
    frame: impl Frame,
    glanced: Room,
    facts: &Facts,
    visit: &mut Visit,
    counters: &mut Counters,
) -> Room {
    if glanced != Room::Open {
        return glanced;
    }
    let found = sockets::locate(frame, &mut visit.search);
    let grace = match (found, visit.search.sight) {
        (Found::Nothing, Sight::LEARNING) => SHORT_GRACE,
        (Found::Nothing, _) | (Found::Listener, Sight::BLIND) => Span::ZERO,
        _ => GRACE,
    };
    visit.claim = match grace {
        Span::ZERO => Claim::None,
        _ if facts.handshake != Handshake::NONE => Claim::Proven,
        _ => Claim::Unproven,
    };
    claim(frame, found, grace, visit, counters)
}

/// Goes on from a [`glance`], and only finds out whether the key has a slot left.
#[inline(always)]
pub fn look_for_slot(frame: impl Frame, glanced: Room, visit: &mut Visit) -> Room {
    if glanced != Room::Open {
        return glanced;
    }
    visit.claim = Claim::None;
    Room::after(lists::admit(frame, visit), Room::Open)
}

/// `found` is the result of the visit's search. Without a socket, the connection counts for `grace`.
#[inline(always)]
fn claim(
    frame: impl Frame,
    found: Found,
    grace: Span,
    visit: &mut Visit,
    counters: &mut Counters,
) -> Room {
    visit.backend = visit.search.backend;
    if !found.is_connection() {
        visit.backend = Backend::zeroed();
    }
    (visit.counts_until, visit.is_promised) = (visit.now + grace, found == Found::Cookie);
    let admission = lists::admit(frame, visit);
    // A SYN that goes uncounted is no loss, since the ACK of its handshake is judged again.
    if matches!(visit.claim, Claim::Proven | Claim::Forced) {
        counters.fail(Failure::NotCounted, admission == Admission::Uncounted);
        counters.fail(Failure::Contended, admission == Admission::Busy);
    }
    Room::after(admission, Room::Taken)
}

/// The rules whose `max_open` may concern a TCP segment that is no SYN.
#[inline(always)]
pub fn rules_following(packet: &Packet) -> RuleSet {
    if is_on() && packet.kind == PacketKind::Tcp {
        rules_for_port(packet.port()) & settings().cap_rules
    } else {
        RuleSet::NONE
    }
}

/// For one of the [`rules_following`] a segment. It never refuses a segment of a connection that is open.
#[inline(always)]
pub fn follow(
    frame: impl Frame,
    rule: RuleRef,
    facts: &Facts,
    visit: &mut Visit,
    counters: &mut Counters,
) -> Ruling {
    if is_known(rule, &facts.packet) || !begin_segment(rule, facts, visit) {
        return Ruling::PASS;
    }
    follow_unknown(frame, rule, &facts.packet, visit, counters)
}

global_fn!(
    /// Whether the connection is counted, and its socket has been found. Nearly every segment ends here.
    fn is_known(rule: RuleRef, packet: &Packet) -> bool {
        lists::find(rule.cap_id, &packet.ends()).is_some_and(lists::has_socket)
    }
);

global_fn!(
    /// False if the segment's addresses do not fit the rule.
    fn begin_segment(rule: RuleRef, facts: &Facts, visit: &mut Visit) -> bool {
        let class = matching::rules::narrow(rule.as_set(), &facts.packet);
        if class.rules.is_empty() {
            return false;
        }
        begin_visit(rule, keys::key_in_groups(&rule, facts, &class.groups), facts, visit);
        true
    }
);

global_fn!(
    fn follow_unknown(
        frame: impl Frame,
        rule: RuleRef,
        packet: &Packet,
        visit: &mut Visit,
        counters: &mut Counters,
    ) -> Ruling {
        let Some(Segment { sequence, acknowledgement, flags, .. }) = Segment::of(packet) else {
            // A header that goes on in the next fragment could complete a handshake unseen.
            return if packet.is_fragment() { Ruling::REFUSE_ONCE } else { Ruling::PASS };
        };
        // Only such a segment completes a handshake (RFC 9293, section 3.10.7.4).
        let may_complete = flags & (SYN | RST | ACK) == ACK;
        (visit.search.numbers, visit.search.may_have_cookie) =
            ([sequence, acknowledgement], may_complete);
        let found = sockets::locate(frame, &mut visit.search);
        visit.claim = match found {
            Found::Open if !sockets::is_inbound(frame, &mut visit.search) => return Ruling::PASS,
            Found::Open => Claim::Forced,
            Found::HalfOpen if !may_complete => Claim::None,
            Found::HalfOpen | Found::Cookie if rule.dry_run => Claim::Forced,
            Found::HalfOpen | Found::Cookie => Claim::Proven,
            Found::Nothing | Found::Listener => {
                note_absence(
                    visit,
                    frame.interface(),
                    flags & (FIN | RST) != 0,
                    found == Found::Nothing,
                );
                return Ruling::PASS;
            }
        };
        match claim(frame, found, GRACE, visit, counters).ruling() {
            ruling if ruling.is_refusal() && !may_complete => Ruling::PASS,
            ruling => ruling,
        }
    }
);

global_fn!(
    /// For a connection whose client has gone on from its SYN, although no socket shows for it yet. A FIN
    /// or a reset can be believed here, because the connection counts again if a socket does show.
    fn note_absence(visit: &Visit, interface: u32, is_closing: bool, is_untraced: bool) {
        let Some(connection) = lists::find(visit.key.rule, &visit.ends) else { return };
        if is_closing {
            return lists::lapse(connection);
        }
        // On a busy host the handshake can outlast a short grace.
        let until = connection.counts_until.get();
        if visit.now.0 < until || (is_untraced && until != Moment::UNSET.0) {
            connection.counts_until.set((visit.now + GRACE).0);
            connection.flags.set_bits(if is_untraced { IS_UNTRACED } else { 0 });
        }
        samples::offer(&visit.ends, true, interface, visit.now);
    }
);

/// Fits the slots that the packet took under `rules` to its verdict. A held packet is released at `due`.
#[inline(always)]
pub fn settle_slots(
    frame: impl Frame,
    rules: RuleSet,
    verdict: Verdict,
    due: Moment,
    facts: &Facts,
) {
    if !is_on() || rules.is_empty() {
        return;
    }
    match verdict {
        Verdict::Pass => sample_syn(facts, frame.interface()),
        Verdict::Held => reschedule_all(rules, due + GRACE, &facts.packet),
        _ => reschedule_all(rules, Moment::UNSET, &facts.packet),
    }
}

global_fn!(
    fn sample_syn(facts: &Facts, interface: u32) {
        if facts.packet.kind == PacketKind::TcpOpening {
            samples::offer(&facts.packet.ends(), false, interface, facts.clock.now());
        }
    }
);

global_fn!(
    /// Without a socket, the connection now counts until `until`. If that is unset, its slots lapse.
    fn reschedule_all(rules: RuleSet, until: Moment, packet: &Packet) {
        policy::for_each(rules, |rule| reschedule(rule, until, packet));
    }
);

global_fn!(
    fn reschedule(rule: RuleRef, until: Moment, packet: &Packet) {
        match (lists::find(rule.cap_id, &packet.ends()), until) {
            (Some(connection), Moment::UNSET) => lists::lapse(connection),
            (Some(connection), _) => connection.counts_until.set(until.0),
            (None, _) => {}
        }
    }
);
