//! The connections whose handshake we answered, and the secrets of their cookies.
//!
//! Nothing here evicts a splice. The agent removes those that are over, a little later.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::Array};
use limiter_common::{
    counters::Failure,
    tcp::{cookie::Issuer, ends::Ends, splice::Splice},
};

use crate::{
    raw::{atomic::Word, maps::lookup},
    shared::{
        clock,
        maps::{ISSUER, SPLICES},
    },
};

pub type LiveSplice = Splice<Word>;

/// The zeros that a new entry starts with. They would take too much of the stack.
#[map]
static BLANK_SPLICE: Array<LiveSplice> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn issuer() -> Option<&'static Issuer<Word>> {
    ISSUER.get(0)
}

#[inline(always)]
pub fn find(ends: Ends) -> Option<&'static LiveSplice> {
    lookup(&SPLICES, ends)
}

/// Makes an entry for these ends, unless they have one.
#[inline(always)]
pub fn reserve(ends: Ends) -> Result<(), Failure> {
    const E2BIG: i32 = -7;
    const EEXIST: i32 = -17;
    match BLANK_SPLICE.get(0).map(|blank| SPLICES.insert(ends, blank, BPF_NOEXIST.into())) {
        Some(Ok(()) | Err(EEXIST)) => Ok(()),
        Some(Err(E2BIG)) => Err(Failure::SplicesFull),
        _ => Err(Failure::Contended),
    }
}

/// With a pin and no agent, the table would otherwise fill for good.
#[inline(always)]
pub fn remove_if_over_and_untended(ends: Ends, splice: &LiveSplice) {
    if splice.is_over()
        && splice.pending().is_none()
        && issuer().is_some_and(|issuer| issuer.lease_ends.get() < clock::coarse_now().0)
    {
        remove(ends);
    }
}

#[inline(always)]
pub fn remove(ends: Ends) {
    SPLICES.remove(ends).ok();
}
