//! Running the scanner over a segment, and finding the rules that its request meets.

use limiter_common::{
    http::{MAX_PATTERNS, WINDOW},
    mark::SPREAD,
    rule::RuleSet,
};

use super::Desk;
use crate::{
    act::segment::RST,
    raw::{
        frame::{Frame, TcFrame},
        opaque,
        policy::{patterns, settings},
        verified_once,
    },
};

const CHUNK: u32 = 64;

#[repr(C)]
pub struct Reading {
    chunk: [u8; CHUNK as usize],
    /// The rules whose method fits, and those whose path does.
    by_method: RuleSet,
    by_path: RuleSet,
}

/// Takes out of the desk's rules those that count requests, but not this one. Returns a digest of what
/// the others will charge, or zero if there are none.
#[inline(always)]
pub fn request(frame: TcFrame, desk: &mut Desk) -> u64 {
    let is_request = desk.segment.flags & RST == 0 && scan_segment(frame, desk) != 0;
    if !is_request {
        desk.rules = desk.rules & !settings().request_rules;
        return 0;
    }
    match_request(desk)
}

verified_once!(
    fn scan_segment(frame: TcFrame, desk: &mut Desk) -> u32 {
        let start = u32::from(desk.packet.payload_offset);
        let length = desk.packet.payload_length().min(frame.len().saturating_sub(start));
        desk.scanner.begin(!(desk.rules & patterns().by_header).is_empty());
        for offset in (0..WINDOW).step_by(CHUNK as usize) {
            if scan_chunk(frame, desk, start + offset, length.saturating_sub(offset)) == 0 {
                break;
            }
        }
        desk.scanner.is_request().into()
    }
);

verified_once!(
    /// Zero once there is no more to read.
    fn scan_chunk(frame: TcFrame, desk: &mut Desk, offset: u32, left: u32) -> u32 {
        if !frame.load(offset, left.min(CHUNK), &mut desk.reading.chunk) {
            return 0;
        }
        (0..CHUNK).all(|index| index < left && scan_byte(desk, index) != 0).into()
    }
);

verified_once!(
    fn scan_byte(desk: &mut Desk, index: u32) -> u32 {
        let byte = desk.reading.chunk[(index % CHUNK) as usize];
        desk.scanner.feed(byte, &patterns().headers).into()
    }
);

verified_once!(
    fn match_request(desk: &mut Desk) -> u64 {
        (desk.reading.by_method, desk.reading.by_path) =
            (patterns().any_method, patterns().any_path);
        for index in 0..patterns().count {
            try_pattern(desk, index);
        }
        let met =
            desk.rules & desk.reading.by_method & desk.reading.by_path & settings().request_rules;
        desk.rules = (desk.rules & !settings().request_rules) | met;
        let mix = |digest: u64, word: u64| {
            (digest ^ word).wrapping_mul(settings().seeds.units).rotate_left(32)
        };
        let digest = desk.scanner.identities.iter().fold(mix(SPREAD, met.0), |digest, named| {
            mix(mix(digest, named.address.0[0]), named.address.0[1])
        });
        if met.is_empty() { 0 } else { digest | 1 }
    }
);

verified_once!(
    fn try_pattern(desk: &mut Desk, index: u64) -> u32 {
        let pattern = &patterns().list[opaque(index) as usize % MAX_PATTERNS];
        if pattern.matches(&desk.scanner) {
            let reading = &mut desk.reading;
            *(if pattern.is_method() { &mut reading.by_method } else { &mut reading.by_path }) |=
                pattern.rule;
        }
        0
    }
);
