//! Where the body of a proxy's request ends (RFC 9112, sections 6 and 7.1).
//!
//! A proxy writes the head of a request itself, but passes the body on as its client wrote it. A body that reads
//! like a request could name any client in its headers, and have that client refused. So nothing in a body counts.

use bytemuck::{Pod, Zeroable};

use super::text::{HeaderName, hex_digit};

/// How many the kernel follows at once.
pub const BODIES: u32 = 32_768;

/// TCP repeats nothing from further back than this (RFC 7323, section 2.3).
const LARGEST_WINDOW: u32 = 1 << 30;

const CONTENT_LENGTH: HeaderName = HeaderName::of("Content-Length");
const TRANSFER_ENCODING: HeaderName = HeaderName::of("Transfer-Encoding");
const UPGRADE: HeaderName = HeaderName::of("Upgrade");

/// What a request's head says of the bytes after it.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Announced {
    length: u64,
    is_chunked: bool,
    asks_to_upgrade: bool,
}

impl Announced {
    /// Takes a byte of the value of the header `name`.
    #[inline(always)]
    pub fn feed(&mut self, name: HeaderName, byte: u8) {
        if name == CONTENT_LENGTH && byte.is_ascii_digit() {
            self.length = self.length.wrapping_mul(10).wrapping_add((byte - b'0').into());
        } else if name == TRANSFER_ENCODING {
            self.is_chunked = true;
        } else if name == UPGRADE {
            self.asks_to_upgrade = true;
        }
    }

    /// `start` is the sequence number after the head. `None` if the next request may begin there.
    #[inline(always)]
    pub fn body(&self, start: u32) -> Option<Body> {
        let (unread, then) =
            if self.is_chunked { (0, Step::SIZE) } else { (self.length, Step::END) };
        (self.length > 0 || self.is_chunked || self.asks_to_upgrade).then_some(Body {
            start,
            next: start,
            unread,
            chunk_size: 0,
            then,
            may_upgrade: self.asks_to_upgrade.into(),
        })
    }
}

/// What the next byte that must be read is.
#[derive(Clone, Copy, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
struct Step(u32);

impl Step {
    const END: Self = Self(0);
    /// Of a chunk, and what may follow that on its line.
    const SIZE: Self = Self(1);
    const EXTENSION: Self = Self(2);
    /// After the last chunk: the start of a line, which ends the body if it is empty, and the rest of one.
    const TRAILER: Self = Self(3);
    const REST_OF_TRAILER: Self = Self(4);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Body {
    /// The sequence numbers from `start` up to `next` are known to be the body's.
    pub start: u32,
    pub next: u32,
    /// How many more bytes are data, and so need not be read.
    unread: u64,
    chunk_size: u64,
    then: Step,
    /// The server has yet to say whether the connection changes to another protocol, such as WebSocket.
    may_upgrade: u32,
}

impl Body {
    #[inline(always)]
    pub fn contains(&self, sequence: u32) -> bool {
        sequence.wrapping_sub(self.start) < self.next.wrapping_sub(self.start)
    }

    /// Moves over data, as far as `end`. True if the byte at `next` has come, and is to be fed.
    #[inline(always)]
    pub fn skip_data(&mut self, end: u32) -> bool {
        let come = end.wrapping_sub(self.next);
        if come >= LARGEST_WINDOW {
            return false;
        }
        let skipped = self.unread.min(come.into());
        (self.next, self.unread) = (self.next.wrapping_add(skipped as u32), self.unread - skipped);
        if self.next.wrapping_sub(self.start) > LARGEST_WINDOW {
            self.start = self.next.wrapping_sub(LARGEST_WINDOW);
        }
        self.next != end && self.then != Step::END
    }

    /// Takes the byte at `next`.
    #[inline(always)]
    pub fn feed(&mut self, byte: u8) {
        const LINE_END: u64 = 2;
        self.next = self.next.wrapping_add(1);
        self.then = match (self.then, byte, hex_digit(byte)) {
            (Step::SIZE, _, Some(digit)) => {
                self.chunk_size = self.chunk_size << 4 | u64::from(digit);
                Step::SIZE
            }
            (Step::SIZE | Step::EXTENSION, b'\n', _) if self.chunk_size == 0 => Step::TRAILER,
            (Step::SIZE | Step::EXTENSION, b'\n', _) => {
                self.unread = core::mem::take(&mut self.chunk_size).saturating_add(LINE_END);
                Step::SIZE
            }
            (Step::SIZE | Step::EXTENSION, ..) => Step::EXTENSION,
            (Step::TRAILER, b'\n', _) => Step::END,
            (Step::TRAILER, b'\r', _) | (_, b'\n', _) => Step::TRAILER,
            _ => Step::REST_OF_TRAILER,
        };
    }

    /// For when a byte that was to be fed has gone by unseen. Later requests must still count.
    #[inline(always)]
    pub fn give_up(&mut self) {
        self.then = Step::END;
    }

    #[inline(always)]
    pub fn may_upgrade(&self) -> bool {
        self.may_upgrade != 0
    }

    /// Takes the status of the server's response. After 101, all that follows is the client's own (RFC 9110,
    /// section 7.8).
    #[inline(always)]
    pub fn note_status(&mut self, [class, tens, ones]: [u8; 3]) {
        let is_upgraded = (class, tens, ones) == (b'1', b'0', b'1');
        if is_upgraded {
            self.unread = u64::MAX;
        }
        self.may_upgrade = (class == b'1' && !is_upgraded).into();
    }
}
