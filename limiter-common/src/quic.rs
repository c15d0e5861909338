//! Recognising the packets that open a QUIC connection, and counting those of one attempt once.
//!
//! An attempt cannot be known by its connection ID, since a client changes that when the server has answered. So
//! it is known by its addresses and ports, and lasts for a limited time and number of datagrams.

use crate::time::Span;

/// A server discards an Initial packet in a smaller datagram (RFC 9000, section 14.1).
pub const SMALLEST_DATAGRAM: u32 = 1200;

/// One token pays for this many datagrams with an Initial packet, within this time.
pub const DATAGRAMS_AN_ATTEMPT: u32 = 16;
pub const ATTEMPT_LASTS: Span = Span::seconds(10);

/// The table of attempts has this many sets, of this many ways.
pub const SETS: u32 = 8192;
pub const WAYS: usize = 4;

#[repr(C)]
pub struct Attempt<Word> {
    /// A keyed hash of its addresses and ports.
    pub tag: Word,
    /// When it ends, with the number of its datagrams in the low 16 bits.
    pub state: Word,
    /// The rules that have admitted it.
    pub paid: Word,
    /// Until when a leaky bucket holds its first datagram. The others wait as long.
    pub due: Word,
}

/// Whether a datagram that starts with these bytes has an Initial packet (RFC 9000, section 17.2.2, and RFC 9369,
/// section 3.2). The second bit is not looked at, since a client may grease it (RFC 9287).
#[inline(always)]
pub fn is_initial([first, version @ ..]: [u8; 5]) -> bool {
    const FORM_AND_TYPE: u8 = 0b1011_0000;
    matches!(
        (u32::from_be_bytes(version), first & FORM_AND_TYPE),
        (1, 0b1000_0000) | (0x6b33_43cf, 0b1001_0000)
    )
}
