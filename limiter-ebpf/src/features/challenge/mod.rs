//! SYN cookies (RFC 4987, section 3.6), with the limiter as a proxy for the server's handshake.
//!
//! [`syn`] answers a SYN with a [`cookie`], [`handshake`] recognises the ACK that brings one back, and
//! [`splice`] then joins the client's connection to one with the server.

mod cookie;
mod fast_open;
pub mod handshake;
mod listeners;
mod refused;
pub mod splice;
pub mod syn;
