//! The kernel's half of what [`limiter_common::regulars`] describes.

use std::{io, net::IpAddr, os::fd::BorrowedFd, sync::Arc};

use anyhow::Result;
use limiter_common::{
    regulars::{self, MOST_REGULARS, SIGHTINGS_BYTES, Sighting},
    state::{Family, Key},
};
use limiter_policy::Rule;
use parking_lot::Mutex;

use super::{
    declared::{Maps, RECENT_SOURCES, REGULARS, SIGHTINGS},
    encode::rules::{masks, regulars_id},
    object::Object,
    store::Store,
    sys::{Ring, Table},
};

const SIZES: [(&str, u32); 3] = [
    (REGULARS.name, MOST_REGULARS),
    (RECENT_SOURCES.name, regulars::RECENT_SOURCES),
    (SIGHTINGS.name, SIGHTINGS_BYTES),
];

/// The key under which `rule` knows `source` as a regular.
pub fn regular_key(rule: &Rule, source: IpAddr) -> Key {
    Key::of_address(regulars_id(&rule.name), &masks(rule), source.into(), Family::of(source))
}

pub struct RegularMaps {
    table: Table<Key, u8>,
    sightings: Mutex<Ring<Sighting>>,
    store: Arc<Store>,
}

impl RegularMaps {
    /// `keep` is given each map, to share with the generations.
    pub(super) fn create(
        store: Arc<Store>,
        mut keep: impl FnMut(&'static str, BorrowedFd) -> Result<()>,
    ) -> Result<Self> {
        let object = Object::load(&SIZES, &[])?;
        SIZES.into_iter().try_for_each(|(name, _)| keep(name, object.map(name)?))?;
        Ok(Self { table: object.open(REGULARS)?, sightings: object.open(SIGHTINGS)?.into(), store })
    }

    /// Those since the last call, in their order.
    pub fn sightings(&self) -> Vec<Sighting> {
        let (mut all, most) = (Vec::new(), SIGHTINGS_BYTES as usize / size_of::<Sighting>());
        self.sightings.lock().drain(most, |sighting, _| all.push(sighting));
        all
    }

    pub fn add(&self, sources: impl IntoIterator<Item = Key>) -> io::Result<()> {
        self.table.set_all(sources.into_iter().map(|source| (source, 0)))
    }

    pub fn remove(&self, sources: &[Key]) -> io::Result<()> {
        sources.iter().try_for_each(|source| self.table.remove(source).map(drop))?;
        if !sources.is_empty() {
            // That also voids the digests by which the kernel knows a regular without a lookup.
            self.store.signals.invalidate_cache();
        }
        Ok(())
    }
}
