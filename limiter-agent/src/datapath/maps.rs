//! The maps that outlive a policy.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use limiter_common::{
    bans::PORT_INDEXES,
    cache::WAYS,
    fleet::DIRTY_RING_BYTES,
    settings::Settings,
    state::{Bucket, Key, latecomers},
};

use super::{
    declared::{
        ALLOWANCES, BAN_FILTER, BANNED_PORTS, BANS, BUCKETS, BUDGETS, CACHE, DIRTY_KEYS, FORMER,
        KEY_FILTER, LATECOMERS, Maps, OCCUPANCY, PROBATION, RECEIVERS, SIGNALS, SIMULATION,
    },
    delay_queue::DelayQueue,
    encode::settings,
    object::{Diagnostics, Object},
    open::OpenTables,
    options::Options,
    pin::PinnedState,
    receivers::Receivers,
    regulars::RegularMaps,
    store::{KeyMaps, Signals, Store, filter},
    sys::Table,
};

const SHARED: [&str; 15] = [
    ALLOWANCES.name,
    BANS.name,
    BAN_FILTER.name,
    BANNED_PORTS.name,
    BUCKETS.name,
    PROBATION.name,
    OCCUPANCY.name,
    BUDGETS.name,
    CACHE.name,
    KEY_FILTER.name,
    LATECOMERS.name,
    DIRTY_KEYS.name,
    SIMULATION.name,
    // aya-log declares this one.
    "AYA_LOGS",
    SIGNALS.name,
];

pub struct SharedMaps {
    /// Those that every generation has in common.
    pub settings: Settings,
    pub store: Arc<Store>,
    /// An earlier agent's buckets, if their table had another size or kind.
    pub former: Option<Table<Key, Bucket>>,
    by_name: BTreeMap<&'static str, OwnedFd>,
    /// These are made when a rule first needs them.
    delay_queue: Option<Arc<DelayQueue>>,
    open: Option<Arc<OpenTables>>,
    receivers: Option<Receivers>,
    regulars: Option<Arc<RegularMaps>>,
}

impl SharedMaps {
    pub fn create(options: &Options, pinned: Option<&PinnedState>) -> Result<(Self, Diagnostics)> {
        let max_keys = options.max_keys;
        let kept = pinned.and_then(|pinned| pinned.key_maps.as_ref());
        let kept = kept.filter(|maps| maps.table.capacity() == max_keys);
        let settings = settings::common(options, kept.map(KeyMaps::seeds).transpose()?)?;
        let mut sizes = vec![
            (CACHE.name, settings.cache_ways / WAYS as u32),
            (BANNED_PORTS.name, PORT_INDEXES),
            (LATECOMERS.name, latecomers(max_keys)),
            (KEY_FILTER.name, filter::most_words(max_keys)),
        ];
        if kept.is_none() {
            sizes.extend([(BUCKETS.name, max_keys), (PROBATION.name, settings.probation_sets)]);
        }
        sizes.extend(options.fleet.then_some((DIRTY_KEYS.name, DIRTY_RING_BYTES)));
        let mut object =
            Object::load(&sizes, bytemuck::bytes_of(&settings)).with_context(|| {
                format!("cannot make room for {max_keys} keys; try a lower max_keys")
            })?;
        let signals = Signals::create()?;
        object.share(SIGNALS.name, signals.as_fd())?;
        for (name, map) in kept.iter().flat_map(|maps| maps.by_name()) {
            object.share(name, map)?;
        }
        pinned.map_or(Ok(()), |pinned| object.share(BUDGETS.name, pinned.budgets.as_fd()))?;
        let former = pinned.filter(|_| kept.is_none()).map(|pinned| pinned.buckets.as_fd());
        let open = pinned.and_then(|pinned| pinned.open.as_ref()).map(OpenTables::adopt);
        let mut maps = Self {
            settings,
            store: Store::new(&object, &settings, signals)?.into(),
            former: former.map(|map| FORMER.open(map)).transpose()?,
            by_name: BTreeMap::new(),
            delay_queue: None,
            receivers: None,
            regulars: None,
            open: open.transpose()?.map(Arc::new),
        };
        SHARED.into_iter().try_for_each(|name| maps.keep(name, object.map(name)?))?;
        Ok((maps, object.take_logger()?))
    }

    /// Every later generation uses `map`.
    pub fn keep(&mut self, name: &'static str, map: BorrowedFd) -> Result<()> {
        self.by_name.insert(name, map.try_clone_to_owned()?);
        Ok(())
    }

    pub fn has_delay_queue(&self) -> bool {
        self.delay_queue.is_some()
    }

    pub fn open_delay_queue(&mut self) -> Result<Arc<DelayQueue>> {
        if let Some(queue) = &self.delay_queue {
            return Ok(queue.clone());
        }
        let queue = Arc::new(DelayQueue::create()?);
        Ok(self.delay_queue.insert(queue).clone())
    }

    pub fn open_tables(&mut self) -> Result<Arc<OpenTables>> {
        if let Some(tables) = &self.open {
            return Ok(tables.clone());
        }
        let tables = Arc::new(OpenTables::create(self.settings.max_keys)?);
        Ok(self.open.insert(tables).clone())
    }

    pub fn regulars(&mut self) -> Result<Arc<RegularMaps>> {
        if let Some(maps) = &self.regulars {
            return Ok(maps.clone());
        }
        let maps =
            Arc::new(RegularMaps::create(self.store.clone(), |name, map| self.keep(name, map))?);
        Ok(self.regulars.insert(maps).clone())
    }

    pub fn receivers(&mut self) -> Result<&mut Receivers> {
        let receivers = match self.receivers.take() {
            Some(receivers) => receivers,
            None => Receivers::create()?,
        };
        Ok(self.receivers.insert(receivers))
    }

    pub fn share_with(&self, object: &mut Object) -> Result<()> {
        self.former.iter().try_for_each(|former| object.share(FORMER.name, former.as_fd()))?;
        self.receivers.iter().try_for_each(|it| object.share(RECEIVERS.name, it.map()))?;
        self.delay_queue.iter().try_for_each(|queue| queue.share_with(object))?;
        self.by_name.iter().try_for_each(|(name, map)| object.share(name, map.as_fd()))
    }
}

impl Maps for SharedMaps {
    fn map(&self, name: &str) -> Result<BorrowedFd<'_>> {
        self.by_name.get(name).map(AsFd::as_fd).with_context(|| format!("{name} is not shared"))
    }
}
