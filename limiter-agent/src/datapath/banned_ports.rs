//! The table of the ports that bans name. It takes a mebibyte, so it is made when a ban first needs it.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya_obj::generated::{BPF_F_INNER_MAP, bpf_map_type::BPF_MAP_TYPE_ARRAY};
use limiter_common::bans::PORT_INDEXES;
use parking_lot::Mutex;

use super::sys::{Slots, Table};

pub struct BannedPorts {
    slot: Slots<Table<u32, u64>>,
    table: Mutex<Option<Table<u32, u64>>>,
}

/// The flag lets arrays of different lengths share a slot.
fn array(entries: u32) -> Result<Table<u32, u64>> {
    Table::create(BPF_MAP_TYPE_ARRAY, entries, BPF_F_INNER_MAP)
}

impl BannedPorts {
    pub fn new() -> Result<Self> {
        Ok(Self { slot: Slots::create(1, &array(1)?)?, table: Mutex::default() })
    }

    /// `words` has an entry for each [`port_index`](limiter_common::bans::port_index).
    pub fn set(&self, words: Vec<u64>) -> Result<()> {
        let table = &mut *self.table.lock();
        if table.is_none() {
            let new = array(PORT_INDEXES)?;
            self.slot.set(0, Some(&new))?;
            *table = Some(new);
        }
        Ok(table.as_ref().map_or(Ok(()), |table| table.set_all((0..).zip(words)))?)
    }
}

impl AsFd for BannedPorts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.slot.as_fd()
    }
}
