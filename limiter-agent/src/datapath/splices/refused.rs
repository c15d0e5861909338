//! The clients whose handshake was refused after they had got their cookie.
//!
//! Such a client takes itself to be connected. If it waits for the server to speak, it never sends again, as it
//! would have repeated a SYN. So a dropped one is prompted to try again once a second, and at last reset.

use anyhow::Result;
use limiter_common::time::{Moment, Span};

use super::{frames::Frames, table::Splices};

const FIRST_PROMPT: Span = Span(Span::SECOND.0 / 2);
const RESET_AFTER: Span = Span::seconds(9);
/// A reset goes out in each round for this long, in case one is lost.
const REPEATED_FOR: Span = Span::seconds(2);

pub fn tend(splices: &Splices, now: Moment) -> Result<()> {
    splices.refused.for_each(|ends, refused| {
        // Without one, the kernel is still filling the entry in.
        let Some(handshake) = refused.pending() else { return Ok(()) };
        let (since, frames) = (Moment(refused.heard), Frames::of(ends, &refused));
        let reset_at = if refused.has_server_reset != 0 { since } else { since + RESET_AFTER };
        let is_admitted = splices.table.get(&ends)?.is_some_and(|splice| {
            splice.pending() == Some(handshake) || splice.opened() == handshake
        });
        if !is_admitted && now > since + FIRST_PROMPT {
            let frame = if now < reset_at {
                frames.prompt(handshake)
            } else {
                frames.reset_of_client(handshake)
            };
            splices.injector.send(frame)?;
        }
        if is_admitted || now > reset_at + REPEATED_FOR {
            splices.refused.remove(&ends)?;
        }
        anyhow::Ok(())
    })
}
