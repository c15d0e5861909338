//! The options of a TCP header: the MSS (RFC 9293, section 3.2), the window scale (RFC 7323, section 2.2)
//! and SACK (RFC 2018).

use bytemuck::{Pod, Zeroable};

const END: u8 = 0;
const PADDING: u8 = 1;
const SEGMENT_SIZE: u8 = 2;
const WINDOW_SCALE: u8 = 3;
const SACK_PERMITTED: u8 = 4;
const SACK: u8 = 5;

/// More than any stack sends, padding included.
const MOST_OPTIONS: usize = 12;
/// A header has room for 40 bytes. This is the next power of two, so that an index needs only a mask.
const ROOM: usize = 64;
/// A larger one is taken as this (RFC 7323, section 2.3).
const LARGEST_SCALE: u8 = 14;

/// They are followed by zeros.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Options(pub [u8; ROOM]);

/// What a SYN or a SYN-ACK offers.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct Offer {
    /// Zero if it names none.
    pub segment_size: u16,
    /// Or [`Offer::UNSCALED`].
    pub window_scale: u8,
    pub permits_sack: u8,
}

impl Offer {
    pub const UNSCALED: u8 = LARGEST_SCALE + 1;
    pub const NOTHING: Self =
        Self { segment_size: 0, window_scale: Self::UNSCALED, permits_sack: 0 };

    #[inline(always)]
    pub fn scale(self) -> Option<u8> {
        (self.window_scale != Self::UNSCALED).then_some(self.window_scale)
    }

    #[inline(always)]
    pub fn size_or_default(self) -> u16 {
        if self.segment_size == 0 { super::segment_size::DEFAULT } else { self.segment_size }
    }

    /// A word for each option that it has, and then zeros.
    #[inline(always)]
    pub fn words(self) -> [u32; 3] {
        let [high, low] = self.segment_size.to_be_bytes();
        let mut words = [0; 3];
        for (is_offered, word) in [
            (self.permits_sack != 0, [PADDING, PADDING, SACK_PERMITTED, 2]),
            (self.scale().is_some(), [PADDING, WINDOW_SCALE, 3, self.window_scale]),
            (self.segment_size != 0, [SEGMENT_SIZE, 4, high, low]),
        ] {
            if is_offered {
                words = [u32::from_ne_bytes(word), words[0], words[1]];
            }
        }
        words
    }
}

impl Options {
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.0[at % ROOM]
    }

    /// Shows `visit` each option's kind and length, and where its value starts.
    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(u8, u8, usize)) {
        let mut at = 0;
        for _ in 0..MOST_OPTIONS {
            match (self.byte(at), self.byte(at + 1)) {
                (PADDING, _) => at += 1,
                (END, _) | (_, 0 | 1) => break,
                (kind, length) => {
                    visit(kind, length, at + 2);
                    at += usize::from(length);
                }
            }
            if at >= ROOM {
                break;
            }
            // That byte is zero, but the verifier cannot tell. It thus forgets the value of `at`, and checks
            // the next turn once instead of once for each path that leads here.
            at ^= usize::from(self.0[ROOM - 1]);
        }
    }

    #[inline(always)]
    pub fn offer(&self) -> Offer {
        let mut offer = Offer::NOTHING;
        self.for_each(|kind, length, at| match (kind, length) {
            (SEGMENT_SIZE, 4) => {
                offer.segment_size = u16::from_be_bytes([self.byte(at), self.byte(at + 1)]);
            }
            (WINDOW_SCALE, 3) => offer.window_scale = self.byte(at).min(LARGEST_SCALE),
            (SACK_PERMITTED, 2) => offer.permits_sack = 1,
            _ => {}
        });
        offer
    }

    /// Where the edges of the SACK blocks start, and how many there are.
    #[inline(always)]
    pub fn sack_edges(&self) -> [u32; 2] {
        let mut found = [0; 2];
        self.for_each(|kind, length, at| {
            if kind == SACK {
                found = [at as u32, u32::from(length) / 4];
            }
        });
        found
    }

    /// Adds `amount` to each of the [`Options::sack_edges`].
    #[inline(always)]
    pub fn shift_edges(&mut self, [start, count]: [u32; 2], amount: u32) {
        const MOST_EDGES: usize = 8;
        let edges = self.0[start as usize % (ROOM / 2)..].as_chunks_mut::<4>().0;
        for edge in edges.iter_mut().take(MOST_EDGES).take(count as usize) {
            *edge = u32::from_be_bytes(*edge).wrapping_add(amount).to_be_bytes();
        }
    }
}
