//! The table of splices and the cookies' secrets, and closing what is in it.

use std::{
    io,
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use limiter_common::{
    state::{Family, Key, RuleId},
    tcp::{
        cookie::{Issuer, SECRETS},
        ends::Ends,
        splice::Splice,
    },
    time::Moment,
};

use super::frames::Frames;
use crate::datapath::{
    clock::now,
    declared::{ISSUER, Maps, PROVEN, SPLICES},
    inject::Injector,
    object::Object,
    sys::{Mapped, Table},
};

/// A source that is pushed out is only challenged again.
const MOST_PROVEN: u32 = 1 << 16;

/// What an earlier agent left in its pin.
pub struct SpliceMaps {
    pub table: OwnedFd,
    pub issuer: OwnedFd,
}

pub struct Splices {
    pub maps: SpliceMaps,
    pub(super) table: Table<Ends, Splice<u64>>,
    pub(super) issuer: Mapped<Issuer<AtomicU64>>,
    proven: Table<Key, Moment>,
    pub(super) injector: Injector,
}

impl Splices {
    pub fn create(capacity: u32) -> Result<Self> {
        let object = Object::load(&[(SPLICES.name, capacity), (PROVEN.name, MOST_PROVEN)], &[])?;
        let own = |name| anyhow::Ok(object.map(name)?.try_clone_to_owned()?);
        let splices = Self::new(
            SpliceMaps { table: own(SPLICES.name)?, issuer: own(ISSUER.name)? },
            &object,
        )?;
        (0..SECRETS).try_for_each(|index| splices.replace_secret(index))?;
        Ok(splices)
    }

    pub fn adopt(maps: SpliceMaps) -> Result<Self> {
        Self::new(maps, &Object::load(&[(PROVEN.name, MOST_PROVEN)], &[])?)
    }

    fn new(maps: SpliceMaps, object: &Object) -> Result<Self> {
        Ok(Self {
            table: SPLICES.open(maps.table.as_fd()).context("the table of splices")?,
            issuer: ISSUER.mapped(maps.issuer.as_fd())?,
            proven: object.open(PROVEN)?,
            injector: Injector::new(&object.link()?)?,
            maps,
        })
    }

    pub fn capacity(&self) -> u32 {
        self.table.capacity()
    }

    pub fn by_name(&self) -> [(&'static str, BorrowedFd<'_>); 3] {
        let SpliceMaps { table, issuer } = &self.maps;
        [
            (SPLICES.name, table.as_fd()),
            (ISSUER.name, issuer.as_fd()),
            (PROVEN.name, self.proven.as_fd()),
        ]
    }

    /// Zero if it has completed no challenge lately.
    pub fn proven_for(&self, source: IpAddr) -> Result<Duration> {
        let key = Key { address: source.into(), rule: RuleId(0), family: Family::of(source) };
        Ok(self.proven.get(&key)?.map_or(Duration::ZERO, |until| (until - now()).into()))
    }

    pub(super) fn replace_secret(&self, index: usize) -> Result<()> {
        for word in &self.issuer.secrets[index] {
            word.store(getrandom::u64().map_err(anyhow::Error::msg)?, Relaxed);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> Result<bool> {
        let mut is_empty = true;
        self.table.for_each(|_, _| {
            is_empty = false;
            io::Result::Ok(())
        })?;
        Ok(is_empty)
    }

    /// Resets both ends of each connection on an interface that `is_chosen`, and returns how many.
    pub fn close(&self, is_chosen: impl Fn(u32) -> bool) -> Result<u64> {
        let mut closed = 0;
        self.table.for_each(|ends, splice| {
            let is_live =
                splice.pending().is_some() || (splice.shift().is_some() && !splice.is_over());
            if is_live && is_chosen(splice.route().interface) {
                let mut is_told = true;
                for frame in Frames::of(ends, &splice).resets() {
                    is_told &= self.injector.send(frame)?;
                }
                closed += u64::from(is_told);
            }
            anyhow::Ok(())
        })?;
        Ok(closed)
    }
}
