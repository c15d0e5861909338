//! Sending what a new spliced connection needs, and nobody else would repeat.

use anyhow::Result;
use limiter_common::{
    tcp::{cookie::Handshake, ends::Ends, splice::Splice},
    time::{Moment, Span},
};

use super::{frames::Frames, table::Splices};

/// How often each packet is sent, in case it is lost.
const MOST_REPEATS: u8 = 4;
/// Half the time after which Linux forgets a path MTU.
const REMIND_AFTER: Span = Span::seconds(300);

/// What a connection has been sent so far.
#[derive(Clone, Copy)]
pub struct Help {
    handshake: Handshake,
    times: u8,
    last: Moment,
}

/// Call it about once a second. Returns what to pass as `before` next time, while the connection may need help.
pub fn help(
    splices: &Splices,
    ends: Ends,
    splice: &Splice<u64>,
    before: Option<&Help>,
    now: Moment,
) -> Result<Option<Help>> {
    let (handshake, size) = (splice.opened(), splice.route().smaller_segment_size);
    if !splice.is_unused() && size == 0 {
        return Ok(None);
    }
    let before = before.copied().filter(|it| it.handshake == handshake).unwrap_or(Help {
        handshake,
        times: 0,
        last: now,
    });
    let (frames, is_due, mut help) =
        (Frames::of(ends, splice), before.times < MOST_REPEATS, Vec::new());
    if size != 0 && (is_due || now - before.last > REMIND_AFTER) {
        help.push(frames.too_big(size));
    }
    if is_due && splice.is_unused() && now - Moment(splice.heard) > Span::SECOND {
        // The first stands in for the client's ACK, since a server that uses SYN cookies itself does not ask
        // for that again. The server answers the second with its window, which the client may have missed.
        help.extend([frames.handshake(handshake), frames.probe()]);
    }
    let after = if help.is_empty() {
        before
    } else {
        Help { times: before.times.saturating_add(1), last: now, ..before }
    };
    help.into_iter().try_for_each(|frame| splices.injector.send(frame).map(drop))?;
    Ok(Some(after))
}
