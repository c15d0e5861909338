//! The two TC programs that join a client's handshake with us to ours with the server.
//!
//! [`inbound`] makes an admitted handshake into the SYN that it stands for, and [`outbound`] makes the
//! server's answer into an ACK for the server and an open window for the client. From then on both
//! shift every packet. They read no policy, so a connection outlives its rule.

pub mod inbound;
pub mod outbound;
mod scratch;

use crate::{pipeline::verdict::Action, store::splices};

/// A packet that could not be shifted would only confuse its receiver.
#[inline(always)]
fn pass_if(is_rewritten: bool) -> Action {
    if let Some(issuer) = splices::issuer().filter(|_| !is_rewritten) {
        issuer.failures.fetch_add(1);
    }
    if is_rewritten { Action::Pass } else { Action::Drop }
}
