//! Finding the request in a segment, and the rules that it meets.
//!
//! The request of a proxy that some rule believes is judged at the segment that ends its head. The
//! earlier ones pass, since a server can do nothing with them alone.

use limiter_common::{
    counters::{Counters, Exception},
    hash::SPREAD,
    http::{Identity, MAX_HEADERS, MAX_PATTERNS},
    rule::RuleSet,
};

use super::{body, exchange::Exchange, scan};
use crate::{
    raw::{bounds::opaque, frame::Frame, global::global_fn, maps::copy_head, tc::TcFrame},
    shared::{
        maps::HEADS,
        policy::{patterns, settings},
    },
    wire::{
        packet::Packet,
        segment::{RST, SYN},
    },
};

/// Reads the segment, and returns those of the `candidates` that count it as a request.
#[inline(always)]
#[expect(clippy::needless_borrows_for_generic_args, reason = "a head would not fit on the stack")]
pub fn request(
    frame: TcFrame,
    candidates: RuleSet,
    packet: &Packet,
    exchange: &mut Exchange,
    counters: &mut Counters,
) -> RuleSet {
    find_payload(frame, candidates, packet, exchange);
    if exchange.segment.flags & RST != 0 {
        // A reset's data reaches no server.
    } else if wants_headers(candidates) {
        if body::skip_body(frame, packet, exchange) {
            return RuleSet::NONE;
        }
        // `HEADS` is used only here, since Linux 6.1 takes no key or value from a global function's argument.
        let is_known = copy_head(&HEADS, &exchange.ends, &mut exchange.head);
        if read_with_headers(frame, is_known, packet, exchange, counters)
            && HEADS.insert(&exchange.ends, &exchange.head, 0).is_err()
        {
            give_up_waiting(exchange, counters);
        }
        if exchange.scanner.is_done() {
            body::begin_body(frame, packet, exchange);
        }
    } else if scan::start(frame, exchange, false) {
        match_request(exchange);
    }
    exchange.met
}

#[inline(always)]
fn wants_headers(rules: RuleSet) -> bool {
    !(rules & patterns().by_header).is_empty()
}

global_fn!(
    fn find_payload(frame: TcFrame, candidates: RuleSet, packet: &Packet, exchange: &mut Exchange) {
        let segment = exchange.segment;
        exchange.candidates = candidates;
        // If the server does not take the data in a SYN, the client sends it again (RFC 7413, section 4.2.2).
        exchange.start = segment.sequence.wrapping_add((segment.flags & SYN != 0).into());
        exchange.offset = packet.payload_offset.into();
        exchange.end = (exchange.offset + packet.payload_length()).min(frame.len());
        (exchange.ends, exchange.met) = (packet.ends(), RuleSet::NONE);
    }
);

global_fn!(
    /// True if the connection's head has changed, and is to be kept.
    fn read_with_headers(
        frame: TcFrame,
        is_known: bool,
        packet: &Packet,
        exchange: &mut Exchange,
        counters: &mut Counters,
    ) -> bool {
        // It may be done with the last packet's request.
        exchange.scanner.begin(true);
        if !is_known {
            let head = &mut exchange.head;
            (head.has_stray, head.is_awaited, head.is_judged) = (false, false, false);
        }
        // What has been read is looked at again, in case the server discarded it.
        if exchange.head.overlap(exchange.start) != Some(0) && scan::start(frame, exchange, true) {
            match_request(exchange);
            if scan::finish(frame, exchange) {
                return replace_head(exchange, counters);
            } else if is_repeat(packet, exchange) {
                exchange.met = RuleSet::NONE;
                return false;
            }
            replace_head(exchange, counters);
        } else if is_repeat(packet, exchange) {
            return false;
        } else if !resume(packet, exchange) {
            (exchange.head.stray, exchange.head.has_stray) = (exchange.start, true);
            return true;
        } else if scan::finish(frame, exchange) {
            (exchange.head.is_awaited, exchange.head.is_judged) = (false, true);
            return true;
        }
        wait(packet, exchange, counters);
        true
    }
);

#[inline(always)]
fn is_repeat(packet: &Packet, exchange: &Exchange) -> bool {
    let unskipped = packet.payload_length().wrapping_sub(exchange.skipped());
    exchange.head.overlap(exchange.start).is_some_and(|read| read >= unskipped)
}

global_fn!(
    /// For a segment that starts a request. True if there was a head before it.
    fn replace_head(exchange: &mut Exchange, counters: &mut Counters) -> bool {
        let head = &mut exchange.head;
        let is_abandoned = head.is_awaited && head.overlap(exchange.start).is_none();
        count_unseen(is_abandoned && wants_headers(head.rules), counters);
        core::mem::take(&mut head.is_awaited) | core::mem::take(&mut head.is_judged)
    }
);

global_fn!(
    /// False if the segment does not go on with the connection's head.
    fn resume(packet: &Packet, exchange: &mut Exchange) -> bool {
        let skipped = exchange.skipped();
        let Exchange { head, scanner, candidates, .. } = exchange;
        let Some(read) = head.overlap(exchange.start) else { return false };
        scanner.resume(head.method, &head.fields);
        (exchange.start, exchange.met) = (head.start, head.rules & *candidates);
        exchange.offset = u32::from(packet.payload_offset) + skipped + read;
        true
    }
);

global_fn!(
    /// Puts the request off until its next segment, unless the rest of its head is out of sight.
    fn wait(packet: &Packet, exchange: &mut Exchange, counters: &mut Counters) {
        let head = &mut exchange.head;
        let (length, syn) = (packet.payload_length(), u32::from(exchange.segment.flags & SYN != 0));
        let next = exchange.segment.sequence.wrapping_add(syn + length);
        if head.has_missed(next) || exchange.offset != u32::from(packet.payload_offset) + length {
            (head.is_judged, head.is_awaited) = (head.is_awaited | head.is_judged, false);
            return key_by_connection(exchange, counters);
        }
        (head.start, head.next, head.method) = (exchange.start, next, exchange.scanner.method);
        (head.is_awaited, head.is_judged) = (true, false);
        head.rules = core::mem::replace(&mut exchange.met, RuleSet::NONE);
        head.fields = exchange.scanner.fields;
    }
);

global_fn!(
    fn give_up_waiting(exchange: &mut Exchange, counters: &mut Counters) {
        if exchange.head.is_awaited && exchange.head.start == exchange.start {
            exchange.met = exchange.head.rules;
            key_by_connection(exchange, counters);
        }
    }
);

global_fn!(
    /// Gives a request whose headers we could not see a key of its own, made from its connection. It would
    /// otherwise share the bucket of the clients that sent no such header.
    fn key_by_connection(exchange: &mut Exchange, counters: &mut Counters) {
        let words: &[u64; 5] = bytemuck::cast_ref(&exchange.ends);
        let digest = words.iter().fold(SPREAD, |digest, &word| settings().seeds.mix(digest, word));
        for identity in &mut exchange.scanner.fields.identities {
            if *identity == Identity::MISSING {
                *identity = Identity::unseen(digest);
            }
        }
        count_unseen(wants_headers(exchange.met), counters);
    }
);

#[inline(always)]
fn count_unseen(is_unseen: bool, counters: &mut Counters) {
    counters.totals.exceptions[Exception::UnseenHeader as usize] += u64::from(is_unseen);
}

global_fn!(
    fn match_request(exchange: &mut Exchange) {
        (exchange.by_method, exchange.by_path) = (patterns().any_method, patterns().any_path);
        for index in 0..patterns().count {
            try_pattern(exchange, index);
        }
        exchange.met = exchange.candidates & exchange.by_method & exchange.by_path;
    }
);

global_fn!(
    fn try_pattern(exchange: &mut Exchange, index: u64) {
        let pattern = &patterns().list[opaque(index) as usize % MAX_PATTERNS];
        if pattern.matches(&exchange.scanner) {
            let Exchange { by_method, by_path, .. } = exchange;
            *(if pattern.is_method() { by_method } else { by_path }) |= pattern.rule;
        }
    }
);

global_fn!(
    /// Copies the values of the headers that rules key by `into` place. Returns a digest of what the
    /// request is charged for, which is never zero.
    pub fn identify(exchange: &Exchange, into: &mut [Identity; MAX_HEADERS]) -> u64 {
        let seeds = &settings().seeds;
        let mut digest = seeds.mix(SPREAD, exchange.met.0);
        for (kept, named) in into.iter_mut().zip(&exchange.scanner.fields.identities) {
            *kept = *named;
            digest =
                named.address.0.into_iter().fold(digest, |digest, word| seeds.mix(digest, word));
        }
        digest | 1
    }
);
