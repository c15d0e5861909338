//! Reading the buckets of `per_network`.
//!
//! Ordering: a way that changes hands during a read may show another network's state in one answer.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use limiter_common::{
    hash::Seeds,
    meter::{Meter, State},
    networks::{NetworkSet, SETS, locate},
    state::Key,
};

use crate::datapath::sys::Mapped;

pub struct Networks {
    map: OwnedFd,
    sets: Mapped<[NetworkSet<AtomicU64>; SETS as usize]>,
    seeds: Seeds,
}

impl Networks {
    pub fn new(map: BorrowedFd, seeds: Seeds) -> Result<Self> {
        Ok(Self { map: map.try_clone_to_owned()?, sets: Mapped::new(map)?, seeds })
    }

    /// Of the network that holds `key`, under the rule with this `salt` and this `meter` for networks.
    pub fn state(&self, key: &Key, salt: u64, meter: &Meter) -> State {
        let (set, tag) = locate(&self.seeds, key, salt, meter);
        let way = self.sets[set as usize].iter().find(|[own, _]| own.load(Relaxed) == tag);
        way.map_or(State::FRESH, |[_, state]| State(state.load(Relaxed)))
    }
}

impl AsFd for Networks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
