//! The two TC programs that join a client's handshake with us to ours with the server.
//!
//! [`inbound`] makes an admitted handshake into the SYN that it stands for, and [`outbound`] makes the
//! server's answer into an open window for the client, whose ACK ends the server's handshake. From then on both
//! shift every packet. They read no policy, so a connection outlives its rule.

mod decoy;
pub mod inbound;
mod opening;
pub mod outbound;
mod scratch;
pub(super) mod table;

pub use self::scratch::SPLICE_SCRATCH;
