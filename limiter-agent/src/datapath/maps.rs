//! The maps that outlive a policy.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use limiter_common::{
    cache::WAYS,
    fleet::DIRTY_RING_BYTES,
    maps::RING_SIZED_BY_AGENT,
    networks, sampling,
    settings::Settings,
    state::{Bucket, Key, latecomers},
};

use super::{
    banned_ports::BannedPorts,
    declared::{
        ALLOWANCES, BAN_FILTER, BANNED_PORTS, BANS, BUCKETS, BUDGETS, CACHE, DIRTY_KEYS,
        EXTENSIONS, FORMER, GROWTH, KEY_FILTER, LATECOMERS, Maps, NETWORKS, OCCUPANCY,
        PACKET_SAMPLES, PROBATION, RECEIVERS, SIGNALS, SIMULATION,
    },
    delay_queue::DelayQueue,
    encode::settings,
    object::{Diagnostics, Object},
    open::OpenTables,
    options::Options,
    pin::PinnedState,
    receivers::Receivers,
    regulars::RegularMaps,
    store::{KeyMaps, Signals, Store, extensions::Extensions, filter},
    sys::Table,
};

/// aya-log declares this map.
const KERNEL_LOG: &str = "AYA_LOGS";

const SHARED: [&str; 19] = [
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
    KERNEL_LOG,
    EXTENSIONS.name,
    GROWTH.name,
    NETWORKS.name,
    PACKET_SAMPLES.name,
    SIGNALS.name,
];

pub struct SharedMaps {
    /// Those that every generation has in common.
    pub settings: Settings,
    pub store: Arc<Store>,
    pub banned_ports: Arc<BannedPorts>,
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
            (NETWORKS.name, networks::SETS),
            (PACKET_SAMPLES.name, sampling::RING_BYTES),
            (LATECOMERS.name, latecomers(max_keys)),
            (KEY_FILTER.name, filter::most_words(max_keys)),
        ];
        if kept.is_none() {
            sizes.extend([(BUCKETS.name, max_keys), (PROBATION.name, settings.probation_sets)]);
        }
        sizes.extend(options.fleet.then_some((DIRTY_KEYS.name, DIRTY_RING_BYTES)));
        sizes.extend((!options.diagnostics).then_some((KERNEL_LOG, RING_SIZED_BY_AGENT)));
        let mut object = Object::load(&sizes, bytemuck::bytes_of(&settings))
            .map_err(|error| with_remedy(error, max_keys))?;
        let signals = Signals::create()?;
        object.share(SIGNALS.name, signals.as_fd())?;
        for (name, map) in kept.iter().flat_map(|maps| maps.by_name()) {
            object.share(name, map)?;
        }
        pinned.map_or(Ok(()), |pinned| object.share(BUDGETS.name, pinned.budgets.as_fd()))?;
        if let Some(networks) =
            pinned.filter(|_| kept.is_some()).and_then(|it| it.networks.as_ref())
        {
            object.share(NETWORKS.name, networks.as_fd())?;
        }
        let extensions =
            Extensions::new(&mut object, pinned.and_then(|it| it.extensions.as_ref()))?;
        let banned_ports = BannedPorts::new()?;
        object.share(BANNED_PORTS.name, banned_ports.as_fd())?;
        let former = pinned.filter(|_| kept.is_none()).map(|pinned| pinned.buckets.as_fd());
        let open = pinned.and_then(|pinned| pinned.open.as_ref()).map(OpenTables::adopt);
        let mut maps = Self {
            settings,
            store: Store::new(&object, &settings, signals, extensions)?.into(),
            banned_ports: banned_ports.into(),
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

/// Says what to do about a failure to create the maps.
fn with_remedy(error: anyhow::Error, max_keys: u32) -> anyhow::Error {
    let cause = error.root_cause().downcast_ref::<io::Error>();
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied) {
        error.context(
            "the agent may not call bpf(); in a container, give it a seccomp profile that allows that, \
             such as `--security-opt seccomp=unconfined`, and no user namespace",
        )
    } else {
        error.context(format!("cannot make room for {max_keys} keys; try a lower max_keys"))
    }
}
