//! What is known about the packet that is being judged.

use core::cell::Cell;

use bytemuck::Zeroable;
use limiter_common::{
    http::{Identity, MAX_HEADERS},
    ranges::Class,
    tcp::cookie::Handshake,
    time::Moment,
};

use crate::{shared::clock, wire::packet::Packet};

/// The pipeline fills this in from what the stages return. The stages themselves only read it.
#[derive(Zeroable)]
#[repr(C)]
pub struct Facts {
    /// The values of the HTTP headers that rules key by. Only the HTTP program sets them.
    pub identities: [Identity; MAX_HEADERS],
    /// The handshake that the packet completes with one of our SYN cookies, or [`Handshake::NONE`].
    pub handshake: Handshake,
    /// The rules that fit the packet, and the groups and the list that contain its source.
    pub class: Class,
    pub clock: PacketClock,
    /// True in the HTTP program, which sees a packet after the main hook has.
    pub is_second_pass: bool,
    pub packet: Packet,
}

/// The time of one packet. Reading the kernel's clock costs about 25 ns, so this reads it when a stage
/// first asks, and gives every later stage the same answer.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct PacketClock(Cell<Moment>);

impl PacketClock {
    #[expect(
        clippy::declare_interior_mutable_const,
        reason = "each use is meant to be a new clock"
    )]
    pub const UNREAD: Self = Self(Cell::new(Moment::UNSET));

    /// `reading` is one that has been taken for this packet already, or [`Moment::UNSET`].
    #[inline(always)]
    pub fn new(reading: Moment) -> Self {
        Self(Cell::new(reading))
    }

    #[inline(always)]
    pub fn now(&self) -> Moment {
        if self.0.get() == Moment::UNSET {
            self.0.set(clock::now());
        }
        self.0.get()
    }
}
