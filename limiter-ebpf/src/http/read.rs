//! Finding the request in a segment, and the rules that it meets.
//!
//! A request that meets a rule keyed by a header is judged at the segment that ends its head. The
//! earlier ones pass, since a server can do nothing with them alone.

use limiter_common::{
    counters::Exception,
    hash::SPREAD,
    http::{Identity, MAX_PATTERNS},
    rule::RuleSet,
};

use super::{exchange::Exchange, heads, scan};
use crate::{
    pipeline::context::Context,
    policy::{patterns, settings},
    raw::{bounds::opaque, frame::Frame, global::global_fn, tc::TcFrame},
    wire::segment::{RST, SYN},
};

/// Takes out of the context's rules those that count requests, but not this one. Returns a digest of
/// what the others will charge, or zero if there are none.
#[inline(always)]
pub fn request(frame: TcFrame, exchange: &mut Exchange, context: &mut Context) -> u64 {
    locate(frame, exchange, context);
    if exchange.segment.flags & RST != 0 {
        // A reset's data reaches no server.
    } else if wants_headers(context.rules) {
        let is_known = heads::recall(exchange);
        if read_with_headers(frame, is_known, exchange, context) && !heads::remember(exchange) {
            give_up_waiting(exchange, context);
        }
    } else if scan::start(frame, exchange, false) {
        match_request(exchange, context);
    }
    context.rules = (context.rules & !settings().request_rules) | exchange.met;
    if exchange.met.is_empty() { 0 } else { take_identities(exchange, context) }
}

#[inline(always)]
fn wants_headers(rules: RuleSet) -> bool {
    !(rules & patterns().by_header).is_empty()
}

global_fn!(
    fn locate(frame: TcFrame, exchange: &mut Exchange, context: &Context) {
        let (packet, segment) = (&context.packet, exchange.segment);
        // Data in a SYN comes again after it, if the server does not take it at once.
        exchange.start = segment.sequence.wrapping_add((segment.flags & SYN != 0).into());
        exchange.offset = packet.payload_offset.into();
        exchange.end = (exchange.offset + packet.payload_length()).min(frame.len());
        (exchange.ends, exchange.met) = (segment.ends(packet), RuleSet::NONE);
    }
);

global_fn!(
    /// True if the connection's head has changed, and is to be kept.
    fn read_with_headers(
        frame: TcFrame,
        is_known: bool,
        exchange: &mut Exchange,
        context: &mut Context,
    ) -> bool {
        if !is_known {
            let head = &mut exchange.head;
            (head.has_stray, head.is_awaited, head.is_judged) = (false, false, false);
        }
        // What has been read is looked at again, in case the server discarded it.
        if exchange.head.overlap(exchange.start) != Some(0) && scan::start(frame, exchange, true) {
            match_request(exchange, context);
            if !wants_headers(exchange.met) || scan::finish(frame, exchange) {
                return replace_head(exchange, context);
            } else if is_repeat(exchange, context) {
                exchange.met = RuleSet::NONE;
                return false;
            }
            replace_head(exchange, context);
        } else if is_repeat(exchange, context) {
            return false;
        } else if !resume(exchange, context) {
            (exchange.head.stray, exchange.head.has_stray) = (exchange.start, true);
            return true;
        } else if scan::finish(frame, exchange) {
            (exchange.head.is_awaited, exchange.head.is_judged) = (false, true);
            return true;
        }
        wait(exchange, context);
        true
    }
);

#[inline(always)]
fn is_repeat(exchange: &Exchange, context: &Context) -> bool {
    exchange
        .head
        .overlap(exchange.start)
        .is_some_and(|read| read >= context.packet.payload_length())
}

global_fn!(
    /// For a segment that starts a request. True if there was a head before it.
    fn replace_head(exchange: &mut Exchange, context: &mut Context) -> bool {
        let head = &mut exchange.head;
        count_unseen(head.is_awaited && head.overlap(exchange.start).is_none(), context);
        core::mem::take(&mut head.is_awaited) | core::mem::take(&mut head.is_judged)
    }
);

global_fn!(
    /// False if the segment does not go on with the connection's head.
    fn resume(exchange: &mut Exchange, context: &Context) -> bool {
        let Exchange { head, scanner, .. } = exchange;
        let Some(read) = head.overlap(exchange.start) else { return false };
        scanner.resume(head.method, &head.fields);
        (exchange.start, exchange.met) = (head.start, head.rules & context.rules);
        exchange.offset = u32::from(context.packet.payload_offset) + read;
        true
    }
);

global_fn!(
    /// Puts the request off until its next segment, unless the rest of its head is out of sight.
    fn wait(exchange: &mut Exchange, context: &mut Context) {
        let (packet, head) = (&context.packet, &mut exchange.head);
        let (length, syn) = (packet.payload_length(), u32::from(exchange.segment.flags & SYN != 0));
        let next = exchange.segment.sequence.wrapping_add(syn + length);
        if head.has_missed(next) || exchange.offset != u32::from(packet.payload_offset) + length {
            (head.is_judged, head.is_awaited) = (head.is_awaited | head.is_judged, false);
            return key_by_connection(exchange, context);
        }
        (head.start, head.next, head.method) = (exchange.start, next, exchange.scanner.method);
        (head.is_awaited, head.is_judged) = (true, false);
        head.rules = core::mem::replace(&mut exchange.met, RuleSet::NONE);
        head.fields = exchange.scanner.fields;
    }
);

global_fn!(
    fn give_up_waiting(exchange: &mut Exchange, context: &mut Context) {
        if exchange.head.is_awaited && exchange.head.start == exchange.start {
            exchange.met = exchange.head.rules;
            key_by_connection(exchange, context);
        }
    }
);

global_fn!(
    /// So that clients whose headers were not seen do not share the bucket of those that sent none.
    fn key_by_connection(exchange: &mut Exchange, context: &mut Context) {
        let words: &[u64; 5] = bytemuck::cast_ref(&exchange.ends);
        let digest = words.iter().fold(SPREAD, |digest, &word| settings().seeds.mix(digest, word));
        for identity in &mut exchange.scanner.fields.identities {
            if *identity == Identity::MISSING {
                *identity = Identity::unseen(digest);
            }
        }
        count_unseen(true, context);
    }
);

#[inline(always)]
fn count_unseen(is_unseen: bool, context: &mut Context) {
    context.counters.totals.exceptions[Exception::UnseenHeader as usize] += u64::from(is_unseen);
}

global_fn!(
    fn match_request(exchange: &mut Exchange, context: &Context) {
        (exchange.by_method, exchange.by_path) = (patterns().any_method, patterns().any_path);
        for index in 0..patterns().count {
            try_pattern(exchange, index);
        }
        exchange.met =
            context.rules & exchange.by_method & exchange.by_path & settings().request_rules;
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
    /// Returns the request's digest, which is never zero.
    fn take_identities(exchange: &Exchange, context: &mut Context) -> u64 {
        let seeds = &settings().seeds;
        let mut digest = seeds.mix(SPREAD, exchange.met.0);
        for (kept, named) in context.identities.iter_mut().zip(&exchange.scanner.fields.identities)
        {
            *kept = *named;
            digest =
                named.address.0.into_iter().fold(digest, |digest, word| seeds.mix(digest, word));
        }
        digest | 1
    }
);
