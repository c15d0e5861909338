//! Turning a DNS query into the empty, truncated reply that sends a real client to TCP.

/// Holds the longest question with the start of the record after it.
pub const WINDOW: usize = 512;

const HEADER: usize = 12;
const LONGEST_NAME: usize = 255;
const LONGEST_LABEL: usize = 63;
const TYPE_AND_CLASS: usize = 4;
/// An OPT record with no options.
const OPT_LENGTH: usize = 11;
const OPT: u8 = 41;
/// The code and the length that start each of its options.
const OPTION_HEADER: usize = 4;
const COOKIE: u16 = 10;
/// Of a client's cookie and a server's together (RFC 7873, section 4).
const WHOLE_COOKIE: core::ops::RangeInclusive<usize> = 16..=40;
/// More than any client sends.
const MOST_OPTIONS: usize = 6;
/// What fits any path unfragmented.
const EDNS_SIZE: [u8; 2] = 1232u16.to_be_bytes();

// The first byte of the flags.
const RESPONSE: u8 = 0x80;
const OPCODE: u8 = 0x78;
const AUTHORITATIVE: u8 = 0x04;
const TRUNCATED: u8 = 0x02;
const RECURSION_DESIRED: u8 = 0x01;
// The second.
const RECURSION_AVAILABLE: u8 = 0x80;
const CHECKING_DISABLED: u8 = 0x10;
// Of an OPT record.
const DNSSEC_OK: u8 = 0x80;

/// Where the first question ends. Zero unless its name is plain labels, as a query's must be.
#[inline(always)]
pub fn question_end(message: &[u8; WINDOW]) -> usize {
    let mut at = HEADER;
    for _ in 0..LONGEST_NAME.div_ceil(2) {
        let length = usize::from(message[at % WINDOW]);
        at += 1 + length;
        if length > LONGEST_LABEL || at > HEADER + LONGEST_NAME {
            break;
        } else if length == 0 {
            return at + TYPE_AND_CLASS;
        }
    }
    0
}

/// `message` is the start of one of `length` bytes. Returns the reply's length, which is no more.
/// `None` unless it is a standard query with one question, and after that at most an OPT record.
#[inline(always)]
pub fn truncate(message: &mut [u8; WINDOW], length: usize, question_end: usize) -> Option<usize> {
    let [_, _, first, second, 0, 1, 0, 0, 0, 0, 0, additional, ..] = *message else { return None };
    if first & (RESPONSE | OPCODE | TRUNCATED) != 0 || question_end == 0 {
        return None;
    }
    let record = message.get_mut(question_end..)?.first_chunk_mut::<OPT_LENGTH>()?;
    let reply_length = match (additional, *record) {
        (0, _) if length == question_end => question_end,
        (1, [0, 0, OPT, _, _, _, _, flags, _, high, low])
            if length
                == question_end + OPT_LENGTH + usize::from(u16::from_be_bytes([high, low])) =>
        {
            *record = [0, 0, OPT, EDNS_SIZE[0], EDNS_SIZE[1], 0, 0, flags & DNSSEC_OK, 0, 0, 0];
            question_end + OPT_LENGTH
        }
        _ => return None,
    };
    // glibc takes an empty reply that claims neither authority nor recursion for a lame server's.
    let (claim, offer) = match first & RECURSION_DESIRED {
        0 => (AUTHORITATIVE, 0),
        _ => (RECURSION_DESIRED, RECURSION_AVAILABLE),
    };
    message[2] = RESPONSE | TRUNCATED | claim;
    message[3] = offer | second & CHECKING_DISABLED;
    Some(reply_length)
}

/// Where the COOKIE option starts among the options from `start` to `end`, if it has a server's cookie. A
/// client that has one discards a reply without it (RFC 7873, section 5.3).
#[inline(always)]
pub fn find_cookie(message: &[u8; WINDOW], start: usize, end: usize) -> Option<usize> {
    let number = |at: usize| u16::from_be_bytes([message[at % WINDOW], message[(at + 1) % WINDOW]]);
    let mut at = start;
    for _ in 0..MOST_OPTIONS {
        let length = usize::from(number(at + 2));
        let next = at + OPTION_HEADER + length;
        if next > end.min(WINDOW) {
            break;
        } else if number(at) == COOKIE && WHOLE_COOKIE.contains(&length) {
            return Some(at);
        }
        at = next;
    }
    None
}

/// Adds the option at `cookie` to a reply of `length` bytes that ends in an empty OPT record. Returns the new length.
#[inline(always)]
pub fn echo_cookie(message: &mut [u8; WINDOW], length: usize, cookie: usize) -> usize {
    let size = OPTION_HEADER + usize::from(message[(cookie + 3) % WINDOW]);
    for offset in 0..OPTION_HEADER + *WHOLE_COOKIE.end() {
        // What is copied past the option's end is past the reply's end too.
        message[(length + offset) % WINDOW] = message[(cookie + offset) % WINDOW];
    }
    message[length.wrapping_sub(1) % WINDOW] = size as u8;
    length + size
}
