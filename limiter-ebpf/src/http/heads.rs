//! The requests that wait for the rest of their head, since a rule's key may be in it.
//!
//! No global function uses the map, since from one Linux 6.1 would take neither key nor value.

use aya_ebpf::{macros::map, maps::LruHashMap};
use limiter_common::{http::Head, tcp::ends::Ends};

use super::exchange::Exchange;
use crate::raw::{global::global_fn, maps::lookup_head};

/// The agent sizes it if a rule keys by a header.
#[map]
static HEADS: LruHashMap<Ends, Head> = LruHashMap::with_max_entries(1, 0);

#[inline(always)]
pub fn recall(exchange: &mut Exchange) -> bool {
    lookup_head(&HEADS, &exchange.ends).map(|head| copy(head, &mut exchange.head)).is_some()
}

global_fn!(
    /// Inlined, it would take too much of the program's stack.
    fn copy(from: &Head, into: &mut Head) {
        *into = *from;
    }
);

#[inline(always)]
#[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would not fit on the stack")]
pub fn remember(exchange: &Exchange) -> bool {
    HEADS.insert(&exchange.ends, &exchange.head, 0).is_ok()
}
