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
        self,
        cookie::{Issuer, SECRETS},
        ends::Ends,
        splice::{MOST_REFUSED, Splice},
    },
    time::Moment,
};

use super::frames::Frames;
use crate::datapath::{
    clock::now,
    declared::{ISSUER, LISTENERS, Maps, PROVEN, REFUSED, SPLICES},
    inject::Injector,
    object::{Object, Program},
    sys::{Mapped, Table},
};

/// A source that is pushed out is only challenged again.
const MOST_PROVEN: u32 = 1 << 16;

pub(super) const KEEPING_PROGRAM: &str = "limiter_keep";

/// The maps that each agent makes anew.
const OWN_MAPS: [(&str, u32); 3] =
    [(PROVEN.name, MOST_PROVEN), (REFUSED.name, MOST_REFUSED), (LISTENERS.name, tcp::LISTENERS)];

/// What passes from one agent to the next.
pub struct SpliceMaps {
    pub table: OwnedFd,
    pub issuer: OwnedFd,
}

pub struct Splices {
    pub maps: SpliceMaps,
    pub(super) table: Table<Ends, Splice<u64>>,
    pub(super) issuer: Mapped<Issuer<AtomicU64>>,
    pub(super) refused: Table<Ends, Splice<u64>>,
    proven: Table<Key, Moment>,
    listeners: OwnedFd,
    pub(super) keeping_program: Program,
    pub(super) injector: Injector,
}

impl Splices {
    pub fn create(capacity: u32) -> Result<Self> {
        let object = Object::load(&[&OWN_MAPS[..], &[(SPLICES.name, capacity)]].concat(), &[])?;
        let own = |name| anyhow::Ok(object.map(name)?.try_clone_to_owned()?);
        let splices = Self::new(
            SpliceMaps { table: own(SPLICES.name)?, issuer: own(ISSUER.name)? },
            &object,
        )?;
        (0..SECRETS).try_for_each(|index| splices.replace_secret(index))?;
        Ok(splices)
    }

    pub fn adopt(maps: SpliceMaps) -> Result<Self> {
        Self::new(maps, &Object::load(&OWN_MAPS, &[])?)
    }

    fn new(maps: SpliceMaps, object: &Object) -> Result<Self> {
        let programs = object.link()?;
        Ok(Self {
            table: SPLICES.open(maps.table.as_fd()).context("the table of splices")?,
            issuer: ISSUER.mapped(maps.issuer.as_fd())?,
            proven: object.open(PROVEN)?,
            refused: object.open(REFUSED)?,
            listeners: object.map(LISTENERS.name)?.try_clone_to_owned()?,
            keeping_program: programs.get(KEEPING_PROGRAM)?,
            injector: Injector::new(&programs)?,
            maps,
        })
    }

    pub fn capacity(&self) -> u32 {
        self.table.capacity()
    }

    pub fn by_name(&self) -> [(&'static str, BorrowedFd<'_>); 5] {
        let SpliceMaps { table, issuer } = &self.maps;
        [
            (SPLICES.name, table.as_fd()),
            (ISSUER.name, issuer.as_fd()),
            (PROVEN.name, self.proven.as_fd()),
            (REFUSED.name, self.refused.as_fd()),
            (LISTENERS.name, self.listeners.as_fd()),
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
        self.refused.for_each(|ends, refused| {
            let waiting = refused.pending().filter(|_| is_chosen(refused.route().interface));
            let reset =
                waiting.map(|handshake| Frames::of(ends, &refused).reset_of_client(handshake));
            reset.into_iter().try_for_each(|frame| self.injector.send(frame).map(drop))
        })?;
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
