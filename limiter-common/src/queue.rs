//! What the kernel and the agent share to make packets wait.
//!
//! A hook cannot keep a packet. It copies the frame to a ring, behind a [`Held`], and drops it. When it
//! is due, the agent writes it to a TAP device, whose program follows a [`Route`] back to the
//! interface that it came from.

use bytemuck::{Pod, Zeroable};

use crate::time::{Moment, Span};

/// The most that may wait at once, by [`weight`].
pub const MOST_BYTES: u64 = 32 << 20;
pub const RING_BYTES: u32 = 8 << 20;
pub const LONGEST_FRAME: usize = 65 << 10;

/// How long the kernel goes on holding packets for an agent that has gone silent.
pub const LEASE: Span = Span(Span::SECOND.0 / 2);

pub const ROUTES: u32 = 4096;
pub const TICKETS: u32 = 4096;

/// What a frame takes in the agent, with its bookkeeping.
#[inline(always)]
pub fn weight(frame_length: u32) -> u64 {
    u64::from(frame_length) + 128
}

/// The kernel writes `entered`, and the agent the rest.
#[repr(C)]
pub struct Queue<Word> {
    /// The weight of every frame so far.
    pub entered: Word,
    pub left: Word,
    pub lease_ends: Word,
    /// Whatever is still in the ring came after this moment.
    pub drained_at: Word,
    /// Of the frames that the agent has taken from the ring.
    pub next_due: Word,
    /// The TAP's index. It goes with the agent, so a death is known at once.
    pub tap: Word,
}

/// Comes before each frame in the ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Held {
    pub due: Moment,
    pub ticket: Ticket,
    pub interface: u32,
    pub length: u32,
    /// A VLAN tag that the kernel took out of the frame, as on the wire. Otherwise zeros.
    pub tag: [u8; 4],
    pub transport_offset: u16,
    pub payload_offset: u16,
    /// Where the transport header has a checksum that is yet to be completed. Otherwise zero.
    pub checksum_offset: u16,
    /// Zero unless it is a merged frame.
    pub segment_size: u16,
    pub is_tcp: u8,
    pub is_v6: u8,
    /// The frame has no link header.
    pub is_l3: u8,
    pub padding: u8,
}

/// A frame on the TAP starts with the number of its route, in place of its addresses.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Route {
    pub ticket: Ticket,
    pub interface: u32,
    pub addresses: [u8; 12],
}

/// Lets a released frame past a hook in the stack, once. It is a keyed digest of the frame's headers,
/// and is good only from the release on. Zero for a hook that never sees a frame twice.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ticket(pub u64);

impl Ticket {
    pub const NONE: Self = Self(0);
    /// The low bits, which a table of tickets uses to count equal ones.
    pub const COUNT: u64 = 0xffff;
    /// Set if the HTTP program held the frame, which then passes both it and the hook before it.
    pub const FOR_REQUESTS: u64 = 1 << 63;
}

crate::assert_size!(Held = 40, Route = 24);
