//! What challenging a SYN takes: TCP's [`options`], the [`cookie`], and the [`splice`] that joins the
//! client's handshake with us to our handshake with the server.

pub mod cookie;
pub mod ends;
pub mod options;
pub mod splice;

/// Cache lines in the table by which a retransmitted SYN is known. Each holds eight SYNs.
pub const RECENT_SYN_LINES: u32 = 1 << 16;
