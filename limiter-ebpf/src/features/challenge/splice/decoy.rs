//! A SYN whose only job is to end an earlier connection's TIME-WAIT at the server.
//!
//! With `tcp_rfc1337`, such a socket ignores resets. It gives way only to a SYN with a later timestamp, which
//! ours lack, or with a later sequence number (RFC 1122, section 4.2.2.13). The client's may be earlier, so a
//! decoy with a later one goes first, and is reset when the server answers it.

use limiter_common::tcp::cookie::Handshake;

/// A decoy's sequence number has these bits of the client's own, by which it is known.
const LOW_BITS: u32 = 0xffff;

/// The handshake of a decoy for a socket that expects `next`.
#[inline(always)]
pub fn after(next: u32, real: Handshake) -> Handshake {
    Handshake {
        client: next.wrapping_add(2 * (LOW_BITS + 1)) & !LOW_BITS | real.client & LOW_BITS,
        ..real
    }
}

/// The decoy whose SYN comes just before the sequence number `next`, if it is one.
#[inline(always)]
pub fn before(next: u32, real: Handshake) -> Option<Handshake> {
    let client = next.wrapping_sub(1);
    (client != real.client && (client ^ real.client) & LOW_BITS == 0)
        .then_some(Handshake { client, ..real })
}
