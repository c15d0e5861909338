//! The maps that outlive a policy.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, OnceLock, atomic::AtomicU64},
};

use anyhow::{Context, Result};
use limiter_common::{
    bans::{Entry, Prefix},
    cache::WAYS,
    fleet::DIRTY_RING_BYTES,
    settings::Settings,
    simulation::Simulation,
    state::{Bucket, Key, latecomers},
};

use super::{
    DelayLine, Diagnostics, Options,
    buckets::{Buckets, KeyMaps},
    encode,
    filter::{self, Filter},
    object::Object,
    pin::Legacy,
    signals::Signals,
    sys::{Mapped, Table},
};

const SHARED: [&str; 13] = [
    "ALLOWANCES",
    "BANS",
    "BAN_FILTER",
    "BUCKETS",
    "PROBATION",
    "OCCUPANCY",
    "BUDGETS",
    "CACHE",
    "KEY_FILTER",
    "LATECOMERS",
    "DIRTY_KEYS",
    "SIMULATION",
    "AYA_LOGS",
];

pub struct Tables {
    /// Those that every generation has in common.
    pub settings: Settings,
    pub buckets: Buckets,
    pub filter: Filter,
    pub signals: Signals,
    pub simulation: Mapped<Simulation<AtomicU64>>,
    pub allowances: Table<Prefix, Entry>,
    pub bans: Table<Prefix, Entry>,
    pub ban_filter: Table<u32, u64>,
    pub dirty_keys: OwnedFd,
    /// Made when a rule first needs it.
    pub delay_line: OnceLock<Arc<DelayLine>>,
    shared: Vec<(&'static str, OwnedFd)>,
    /// Made by the first generation that counts requests.
    pub flows: OnceLock<OwnedFd>,
    /// An earlier agent's buckets, if their table had another size or kind.
    former: Mutex<Option<Table<Key, Bucket>>>,
}

impl Tables {
    pub fn create(options: &Options, legacy: Option<&Legacy>) -> Result<(Self, Diagnostics)> {
        let max_keys = options.max_keys;
        let kept = legacy.and_then(|legacy| legacy.key_maps.as_ref());
        let kept = kept.filter(|maps| maps.table.capacity() == max_keys);
        let settings = encode::common_settings(options, kept.map(KeyMaps::seeds).transpose()?)?;
        let mut sizes = vec![
            ("CACHE", settings.cache_ways / WAYS as u32),
            ("LATECOMERS", latecomers(max_keys)),
            ("KEY_FILTER", filter::most_words(max_keys)),
        ];
        if kept.is_none() {
            sizes.extend([("BUCKETS", max_keys), ("PROBATION", settings.probation_sets)]);
        }
        sizes.extend(options.fleet.then_some(("DIRTY_KEYS", DIRTY_RING_BYTES)));
        let mut object =
            Object::load(&sizes, bytemuck::bytes_of(&settings)).with_context(|| {
                format!("cannot make room for {max_keys} keys; try a lower max_keys")
            })?;
        let signals = Signals::create()?;
        object.share(".data.signals", signals.as_fd())?;
        for (name, map) in kept.iter().flat_map(|maps| maps.by_name()) {
            object.share(name, map)?;
        }
        legacy.map_or(Ok(()), |legacy| object.share("BUDGETS", legacy.budgets.as_fd()))?;
        let former = legacy.filter(|_| kept.is_none()).map(|legacy| legacy.buckets.try_clone());
        let shared = SHARED.map(|name| Ok((name, object.map(name)?.try_clone_to_owned()?)));
        let tables = Self {
            settings,
            buckets: Buckets::new(&mut object, settings.seeds)?,
            filter: Filter::new(object.map("KEY_FILTER")?, max_keys, settings.seeds)?,
            signals,
            simulation: Mapped::new(object.map("SIMULATION")?)?,
            allowances: object.table("ALLOWANCES")?,
            bans: object.table("BANS")?,
            ban_filter: object.table("BAN_FILTER")?,
            dirty_keys: object.map("DIRTY_KEYS")?.try_clone_to_owned()?,
            delay_line: OnceLock::new(),
            flows: OnceLock::new(),
            former: former.transpose()?.into(),
            shared: shared.into_iter().collect::<Result<_>>()?,
        };
        Ok((tables, object.take_logger()?))
    }

    pub fn is_migrating(&self) -> bool {
        self.former.lock().unwrap().is_some()
    }

    pub fn end_migration(&self) -> Option<Table<Key, Bucket>> {
        self.former.lock().unwrap().take()
    }

    pub fn share_with(&self, object: &Object) -> Result<()> {
        self.former
            .lock()
            .unwrap()
            .iter()
            .try_for_each(|former| object.share("FORMER", former.as_fd()))?;
        self.delay_line.get().map_or(Ok(()), |line| line.share_with(object))?;
        self.flows.get().map_or(Ok(()), |flows| object.share("FLOWS", flows.as_fd()))?;
        object.share(".data.signals", self.signals.as_fd())?;
        self.shared.iter().try_for_each(|(name, map)| object.share(name, map.as_fd()))
    }
}
