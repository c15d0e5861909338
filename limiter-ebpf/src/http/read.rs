//! Running the scanner over a segment, and finding the rules that its request meets.

use limiter_common::{
    hash::SPREAD,
    http::{MAX_PATTERNS, WINDOW},
};

use super::exchange::{CHUNK, Exchange};
use crate::{
    pipeline::context::Context,
    policy::{patterns, settings},
    raw::{bounds::opaque, frame::Frame, global::verified_once, tc::TcFrame},
    wire::segment::RST,
};

/// Takes out of the context's rules those that count requests, but not this one. Returns a digest of
/// what the others will charge, or zero if there are none.
#[inline(always)]
pub fn request(frame: TcFrame, exchange: &mut Exchange, context: &mut Context) -> u64 {
    if exchange.segment.flags & RST != 0 || !scan_segment(frame, exchange, context) {
        context.rules = context.rules & !settings().request_rules;
        return 0;
    }
    match_request(exchange, context)
}

verified_once!(
    fn scan_segment(frame: TcFrame, exchange: &mut Exchange, context: &Context) -> bool {
        let start = u32::from(context.packet.payload_offset);
        let length = context.packet.payload_length().min(frame.len().saturating_sub(start));
        exchange.scanner.begin(!(context.rules & patterns().by_header).is_empty());
        for offset in (0..WINDOW).step_by(CHUNK as usize) {
            if !scan_chunk(frame, exchange, start + offset, length.saturating_sub(offset)) {
                break;
            }
        }
        exchange.scanner.is_request()
    }
);

verified_once!(
    /// False once there is no more to read.
    fn scan_chunk(frame: TcFrame, exchange: &mut Exchange, offset: u32, left: u32) -> bool {
        frame.load(offset, left.min(CHUNK), &mut exchange.chunk)
            && (0..CHUNK).all(|index| index < left && scan_byte(exchange, index))
    }
);

verified_once!(
    fn scan_byte(exchange: &mut Exchange, index: u32) -> bool {
        exchange.scanner.feed(exchange.chunk[(index % CHUNK) as usize], &patterns().headers)
    }
);

verified_once!(
    fn match_request(exchange: &mut Exchange, context: &mut Context) -> u64 {
        (exchange.by_method, exchange.by_path) = (patterns().any_method, patterns().any_path);
        for index in 0..patterns().count {
            try_pattern(exchange, index);
        }
        let met = context.rules & exchange.by_method & exchange.by_path & settings().request_rules;
        context.rules = (context.rules & !settings().request_rules) | met;
        let seeds = &settings().seeds;
        let mut digest = seeds.mix(SPREAD, met.0);
        for (kept, named) in context.identities.iter_mut().zip(&exchange.scanner.identities) {
            *kept = *named;
            digest =
                named.address.0.into_iter().fold(digest, |digest, word| seeds.mix(digest, word));
        }
        if met.is_empty() { 0 } else { digest | 1 }
    }
);

verified_once!(
    fn try_pattern(exchange: &mut Exchange, index: u64) {
        let pattern = &patterns().list[opaque(index) as usize % MAX_PATTERNS];
        if pattern.matches(&exchange.scanner) {
            let Exchange { by_method, by_path, .. } = exchange;
            *(if pattern.is_method() { by_method } else { by_path }) |= pattern.rule;
        }
    }
);
