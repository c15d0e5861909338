//! Telling the agent of a few connections to each server, so that it can trace them through DNAT.

use limiter_common::{
    hash::{place, scatter},
    open::Sample,
    tcp::ends::Ends,
    time::{Moment, Span},
};

use crate::{
    raw::bounds::opaque,
    shared::maps::{OPEN_HEADER, SAMPLES},
};

/// Between two samples of one kind for one server.
const GAP: Span = Span(Span::SECOND.0 / 20);

#[inline(always)]
pub fn offer(ends: &Ends, is_answered: bool, interface: u32, now: Moment) {
    let Some(next) = OPEN_HEADER.get(0).map(|header| &header.next_samples) else { return };
    let kind = u64::from(ends.server_port()) << 1 | u64::from(is_answered);
    let hash = scatter(scatter(ends.server.0[0]) ^ ends.server.0[1]) ^ kind;
    let next = &next[opaque(place(hash, next.len() as u32).into()) as usize % next.len()];
    if now.0 < next.get() {
        return;
    }
    next.set((now + GAP).0);
    SAMPLES.push(0, || Sample {
        ends: *ends,
        taken: now,
        interface,
        is_answered: is_answered.into(),
    });
}
