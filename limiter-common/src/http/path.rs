//! The path of a request's target, as a lenient server reads it: decoded once, in lower case, and
//! without a host, empty segments, dot segments or `;parameters`.

use bytemuck::Zeroable;

use super::text::{Digest, WINDOW, hex_digit};

/// Of a rule's path, in bytes.
pub const LONGEST_PATH: usize = 250;
const KEPT: usize = 256;
/// A segment takes two bytes or more.
const DEEPEST: usize = WINDOW as usize / 2;

#[derive(Clone, Copy, Eq, PartialEq, Zeroable)]
#[repr(u8)]
enum Part {
    /// Before any slash, so this may yet turn out to be a scheme.
    Opening = 0,
    AfterScheme,
    Host,
    Segment,
    Parameters,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Progress {
    length: usize,
    depth: usize,
    /// The length at which the last segment starts.
    segment_start: usize,
    /// How many of that segment's bytes are dots.
    dots: usize,
    /// The length when the first `..` was met, if one was.
    literal_length: usize,
    /// The length without the slash that [`Path::finish`] adds.
    written_length: usize,
    part: Part,
    last_byte: u8,
    escape_digits_due: u8,
    escaped: u8,
    /// It has something that servers split into segments in different ways.
    is_odd: bool,
    is_rooted: bool,
    is_finished: bool,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Path {
    at: Progress,
    /// The digest of each beginning of the path, by length.
    resolved: [Digest; KEPT],
    /// The same for a server that does not resolve `..`.
    literal: [Digest; KEPT],
    /// By depth.
    segment_starts: [u16; DEEPEST],
}

impl Path {
    #[inline(always)]
    pub fn begin(&mut self) {
        self.at = Progress { part: Part::Opening, ..Progress::zeroed() };
        self.push(b'/');
        self.at.segment_start = 1;
    }

    /// Whether it starts with a slash or a scheme, as any usual target does.
    #[inline(always)]
    pub fn is_rooted(&self) -> bool {
        self.at.is_rooted
    }

    #[inline(always)]
    pub fn feed(&mut self, byte: u8) {
        let last = core::mem::replace(&mut self.at.last_byte, byte);
        match (self.at.part, byte) {
            (Part::Opening, b'/') if last == b':' => {
                self.begin();
                (self.at.part, self.at.is_rooted) = (Part::AfterScheme, true);
                return;
            }
            (Part::Opening, b'/') if last == 0 => {
                return (self.at.part, self.at.is_rooted) = (Part::Segment, true);
            }
            (Part::AfterScheme, b'/') => return self.at.part = Part::Host,
            (Part::Host, b'/') => return self.at.part = Part::Segment,
            (Part::Host, _) => return,
            (_, b'/') | (Part::AfterScheme, _) => self.at.part = Part::Segment,
            (Part::Parameters, _) => return,
            _ => {}
        }
        match self.decode(byte) {
            Some(b'/' | b'\\') => {
                self.at.is_odd |= byte != b'/' || self.at.length == self.at.segment_start;
                self.end_segment();
            }
            Some(b';') if byte == b';' => (self.at.part, self.at.is_odd) = (Part::Parameters, true),
            Some(decoded) => {
                self.at.dots += usize::from(decoded == b'.');
                self.at.is_odd |= decoded == b'.' && byte != b'.';
                self.push(decoded);
            }
            None => {}
        }
    }

    /// Ends it with a slash, so that it is the same with or without one.
    #[inline(always)]
    pub fn finish(&mut self) {
        let written = self.at.length;
        self.end_segment();
        self.at.written_length = written.min(self.at.length);
        self.at.is_finished = true;
    }

    /// It was cut off, or servers differ on what its `..` undoes.
    #[inline(always)]
    pub fn may_be_anything(&self) -> bool {
        !self.at.is_finished || (self.at.is_odd && self.at.literal_length != 0)
    }

    #[inline(always)]
    pub fn is(&self, length: usize, digest: Digest) -> bool {
        self.at.length == length && self.resolved[length % KEPT] == digest
    }

    #[inline(always)]
    pub fn starts_with(&self, length: usize, digest: Digest) -> bool {
        (self.at.written_length >= length && self.resolved[length % KEPT] == digest)
            || (self.at.literal_length >= length && self.literal[length % KEPT] == digest)
    }

    /// What [`Self::is`] would match, or [`Self::starts_with`] if it is a prefix.
    pub fn summary(&self, is_prefix: bool) -> (usize, Digest) {
        let length = if is_prefix { self.at.written_length } else { self.at.length };
        (length, self.resolved[length % KEPT])
    }

    #[inline(always)]
    fn decode(&mut self, byte: u8) -> Option<u8> {
        let at = &mut self.at;
        match (at.escape_digits_due, hex_digit(byte)) {
            (1.., Some(digit)) => {
                (at.escaped, at.escape_digits_due) =
                    (at.escaped << 4 | digit, at.escape_digits_due - 1);
                (at.escape_digits_due == 0).then_some(at.escaped)
            }
            (due, _) => {
                at.is_odd |= due != 0;
                at.escape_digits_due = if byte == b'%' { 2 } else { 0 };
                (byte != b'%').then_some(byte)
            }
        }
    }

    #[inline(always)]
    fn end_segment(&mut self) {
        let Progress { length, segment_start, dots, depth, .. } = self.at;
        if length != segment_start + dots || dots > 2 {
            self.segment_starts[depth % DEEPEST] = segment_start as u16;
            self.at.depth += 1;
            self.push(b'/');
        } else if dots == 2 && depth > 0 {
            self.at.depth -= 1;
            self.at.length = self.segment_starts[(depth - 1) % DEEPEST].into();
        } else {
            self.at.length = segment_start;
        }
        if dots == 2 && length == segment_start + 2 && self.at.literal_length == 0 {
            self.at.literal_length = segment_start;
        }
        (self.at.segment_start, self.at.dots) = (self.at.length, 0);
    }

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        let (before, length) = (self.at.length, self.at.length.wrapping_add(1));
        self.at.length = length;
        // Each index has a bound of its own, because older verifiers cannot infer one from the other.
        if length < KEPT {
            let digest = self.resolved[before % KEPT].with(byte);
            self.resolved[length] = digest;
            if self.at.literal_length == 0 {
                self.literal[length] = digest;
            }
        }
    }
}
