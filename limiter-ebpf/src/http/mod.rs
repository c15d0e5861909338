//! The HTTP program's part of a packet's way. The main hook stops at the first rule that may count a
//! segment as a request, and this goes on from there: it [`read`]s the request, applies the rules
//! that are left, and may [`refuse`] it. A [`flow`] is what it remembers of a connection.

pub mod flow;
mod read;
mod refuse;
mod respond;

use bytemuck::Zeroable;
use limiter_common::{
    counters::{List, PerCpu},
    http::{MAX_HEADERS, Scanner},
    rule::{RuleSet, Slot, Subject},
    settings::Kind,
    state::Family,
    time::{Moment, Span},
};

use self::flow::Flow;
use crate::{
    act::{
        Deed, hold,
        segment::{RST, Segment, Stamps},
        ticket,
    },
    charge,
    hooks::tc::hold_tc,
    judge::{self, Fate},
    matching,
    parse::Packet,
    raw::{
        clock,
        frame::TcFrame,
        policy::{self, settings},
        verified_once,
    },
};

/// All that is known of the segment in hand. It is in a map, because the stack is too small.
#[repr(C)]
pub struct Desk {
    pub packet: Packet,
    /// The packet as a rule that counts requests sees it: as one, however many were merged into it.
    request: Packet,
    segment: Segment,
    stamps: Stamps,
    now: Moment,
    /// Those that are left to apply.
    rules: RuleSet,
    groups: u64,
    flow: Flow,
    reading: read::Reading,
    digits: respond::Digits,
    scanner: Scanner,
}

#[inline(always)]
pub fn judge(frame: TcFrame, desk: &mut Desk, cpu: &mut PerCpu) -> Deed {
    if find_request_rules(frame, desk) == 0 {
        return Deed::Pass;
    }
    flow::recall(desk);
    if desk.flow.is_closing(&desk.segment, desk.now) {
        return refuse::linger(frame, desk, cpu);
    }
    if desk.packet.payload_length() == 0
        || (settings().holds && redeem_request(frame, &desk.packet) != 0)
    {
        return Deed::Pass;
    }
    let request = read::request(frame, desk);
    let is_repeat = desk.flow.was_charged(&desk.segment, request);
    if is_repeat && desk.now < desk.flow.until {
        // Its first copy is still being held.
        return Deed::Drop;
    } else if is_repeat {
        desk.rules = desk.rules & (!settings().request_rules | desk.flow.unpaid);
    }
    let owed = desk.rules & settings().request_rules;
    cpu.retry_after = Span::ZERO;
    let fate = Fate(apply_the_rest(desk, cpu));
    let unpaid = desk.rules & owed;
    if unpaid != owed {
        desk.flow = Flow::charged(&desk.segment, request, unpaid, cpu.hold_until);
        flow::remember(desk);
    }
    let is_held = fate == Fate::PASS
        && hold::is_due_later(cpu)
        && hold_request(frame, &desk.packet, cpu) != 0;
    cpu.hold_until = Moment(0);
    match fate.answering_rule() {
        Some(slot) => refuse::answer(frame, slot, desk, cpu),
        None if fate == Fate::PASS && !is_held => Deed::Pass,
        None => Deed::Drop,
    }
}

verified_once!(
    /// Zero if the main hook has judged the packet alone.
    fn find_request_rules(frame: TcFrame, desk: &mut Desk) -> u32 {
        let packet = &mut desk.packet;
        if !matches!(packet.kind, Kind::Tcp | Kind::TcpOpening)
            || (policy::rules_for_port(packet.port) & settings().request_rules).is_empty()
        {
            return 0;
        }
        let class = matching::classify(packet);
        let requests = class.rules & settings().request_rules;
        let list = judge::list(class.listing, matching::bans::listing(packet), packet);
        if requests.is_empty() || list == Some(List::Allow) {
            return 0;
        }
        packet.unmerge(frame.gso_size());
        desk.request = Packet { segments: 1, ..*packet };
        // A broken header still meets the later rules, but as a reset: it is neither read nor answered.
        desk.segment =
            Segment::read(frame, packet).unwrap_or(Segment { flags: RST, ..Segment::zeroed() });
        (desk.rules, desk.groups) = (class.rules & !class.rules.before(requests), class.groups);
        desk.now = clock::now();
        1
    }
);

verified_once!(
    fn apply_the_rest(desk: &mut Desk, cpu: &mut PerCpu) -> u32 {
        for _ in 0..settings().rule_count {
            if desk.rules.is_empty() {
                break;
            }
            let fate = apply_next(desk, cpu);
            if fate != Fate::PASS.0 {
                return fate;
            }
            desk.rules = desk.rules.without_first();
        }
        Fate::PASS.0
    }
);

verified_once!(
    fn apply_next(desk: &Desk, cpu: &mut PerCpu) -> u32 {
        let slot: Slot = desk.rules.first();
        let (rule, packet) = (policy::rule(slot), desk.packet_for_next_rule());
        let subject = if rule.subject == Subject::Header {
            let named = &desk.scanner.identities[usize::from(rule.header) % MAX_HEADERS];
            let is_address = named.family != Family::TEXT;
            (
                if is_address {
                    named.address.masked(rule.masks[named.family.index()])
                } else {
                    named.address
                },
                named.family,
            )
        } else {
            charge::subject(rule, packet, desk.groups)
        };
        judge::rule_on(slot, &charge::bill(subject, rule, packet), packet, true, cpu).0
    }
);

impl Desk {
    #[inline(always)]
    fn packet_for_next_rule(&self) -> &Packet {
        let next = self.rules.only_first();
        if (next & settings().request_rules).is_empty() { &self.packet } else { &self.request }
    }
}

verified_once!(
    fn redeem_request(frame: TcFrame, packet: &Packet) -> u32 {
        ticket::redeem(ticket::for_requests(frame, packet)).into()
    }
);

verified_once!(
    fn hold_request(frame: TcFrame, packet: &Packet, cpu: &mut PerCpu) -> u32 {
        hold_tc(frame, packet, cpu, ticket::for_requests(frame, packet).0)
    }
);
