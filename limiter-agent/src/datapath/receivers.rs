//! The kernel's half of what [`limiter_common::receivers`] describes.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    io,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::Result;
use limiter_common::receivers::{MOST_RECEIVERS, Receiver};

use super::{
    declared::{Maps, RECEIVERS},
    object::Object,
    sys::Table,
};

pub struct Receivers {
    table: Table<Receiver, u8>,
    /// What `table` holds.
    present: HashSet<Receiver>,
}

impl Receivers {
    pub fn create() -> Result<Self> {
        let table = Object::load(&[(RECEIVERS.name, MOST_RECEIVERS)], &[])?.open(RECEIVERS)?;
        Ok(Self { table, present: HashSet::new() })
    }

    pub fn map(&self) -> BorrowedFd<'_> {
        self.table.as_fd()
    }

    /// Every frame may be answered on an interface that is not in `by_interface`, or whose addresses do not fit.
    pub fn set(&mut self, by_interface: &BTreeMap<u32, BTreeSet<[u8; 6]>>) -> io::Result<()> {
        let mut wanted = Vec::new();
        for (&interface, macs) in by_interface {
            // The old entries and the new are in the map together for a moment.
            if wanted.len() + macs.len() < MOST_RECEIVERS as usize / 2 {
                wanted.extend(macs.iter().map(|&mac| Receiver::new(interface, mac)));
                // Last, since it makes the kernel go by the others.
                wanted.push(Receiver::broadcast(interface));
            }
        }
        let new: Vec<_> = wanted.iter().copied().filter(|it| !self.present.contains(it)).collect();
        self.table.set_all(new.iter().map(|&receiver| (receiver, 0)))?;
        self.present.extend(new);
        let wanted = HashSet::from_iter(wanted);
        self.present
            .difference(&wanted)
            .try_for_each(|stale| self.table.remove(stale).map(drop))?;
        self.present = wanted;
        Ok(())
    }
}
