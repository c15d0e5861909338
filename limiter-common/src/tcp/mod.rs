//! What challenging a SYN takes: TCP's [`options`], the [`cookie`], and the [`splice`] that joins the
//! client's handshake with us to our handshake with the server.

pub mod cookie;
pub mod ends;
pub mod options;
pub mod segment_size;
pub mod splice;

/// Entries in the table of the segment sizes that servers ask for.
pub const LISTENERS: u32 = 1 << 12;

/// Words in the table by which a retransmitted SYN is known. Each SYN takes two.
pub const RECENT_SYNS: u32 = 1 << 19;
