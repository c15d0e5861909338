//! A spin lock for each list. The kernel's own may not be held across a call, and so across a lookup.
//!
//! Ordering: the compare-and-swap that takes a lock and the swap that frees it are full barriers. An
//! attempt that fails orders nothing, and touches no list.

use limiter_common::{
    hash::{place, scatter},
    state::Key,
};

use crate::{
    raw::{
        atomic::{Word, cpu},
        bounds::opaque,
        repeat::repeat,
    },
    shared::maps::OPEN_HEADER,
};

/// Several milliseconds of spinning. The longest walk takes under one, but a virtual CPU may be paused.
const MOST_SPINS: u32 = 1 << 21;

pub struct Lock(&'static Word);

impl Lock {
    /// `None` if its holder is stuck. The hash has no seed, since a later agent must find the same lock.
    #[inline(always)]
    pub fn take(key: &Key) -> Option<Self> {
        let locks = &OPEN_HEADER.get(0)?.locks;
        let hash = scatter(key.address.0[0]) ^ key.address.0[1] ^ u64::from(key.rule.0);
        let word = &locks[opaque(place(hash, locks.len() as u32).into()) as usize % locks.len()];
        let own = u64::from(cpu()) + 1;
        let holder = word.compare_and_swap(0, own);
        let mut is_taken = holder == 0;
        // On Linux 6.1 a packet can interrupt the agent's command, which then cannot let go.
        if !is_taken && holder != own {
            repeat(
                MOST_SPINS,
                #[inline(always)]
                || {
                    is_taken = word.get() == 0 && word.compare_and_swap(0, own) == 0;
                    !is_taken
                },
            );
        }
        if is_taken { Some(Self(word)) } else { None }
    }
}

impl Drop for Lock {
    /// A swap and not a store, so that other CPUs see every change to the list before they see the lock free.
    #[inline(always)]
    fn drop(&mut self) {
        self.0.swap(0);
    }
}
