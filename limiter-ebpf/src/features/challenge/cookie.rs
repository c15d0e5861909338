//! Making and checking a packet's cookie. [`limiter_common::tcp::cookie`] has its layout.
//!
//! Ordering: the agent replaces a secret two epochs before its use, so no cookie is made from half of one.
//! The issuer's other words each stand alone.

use limiter_common::tcp::cookie::{self, Epoch, Handshake};

use super::splice::table::issuer;
use crate::{raw::global::global_fn, wire::packet::Packet};

global_fn!(
    /// Of the handshake's own cookie, only the bits with the client's options are used.
    pub fn make_cookie(packet: &Packet, handshake: Handshake, epoch: Epoch) -> u32 {
        let Some(issuer) = issuer() else { return 0 };
        let [first, second] = &issuer.secrets[epoch.secret_index()];
        let secret = [first.get(), second.get()];
        cookie::make(secret, &packet.ends(), handshake.client, handshake.terms(), epoch)
    }
);

#[inline(always)]
pub fn is_ours(packet: &Packet, handshake: Handshake, now: Epoch) -> bool {
    make_cookie(packet, handshake, handshake.epoch(now)) == handshake.cookie
}
