//! Making the maps and the first generation, and a handle for each job.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use limiter_policy::Policy;
use tokio::sync::watch;

use super::{
    attachment::Attachment,
    bans::BanMaps,
    buckets::Buckets,
    counters::Counters,
    generation::{Current, Generation},
    maps::SharedMaps,
    object::Diagnostics,
    options::Options,
    resizer::Resizer,
    rules::Rules,
    samples::PacketSamples,
    shared_buckets::SharedBuckets,
    splices::{Keeper, Splices},
    sweeper::Sweeper,
};
use crate::host::{interfaces::Interface, kernel, privileges};

/// The first seven each have one owner. The rest may be cloned.
pub struct Datapath {
    pub rules: Rules,
    pub attachment: Attachment,
    pub bans: BanMaps,
    pub sweeper: Sweeper,
    pub resizer: Resizer,
    pub samples: PacketSamples,
    pub diagnostics: Diagnostics,
    pub buckets: Buckets,
    pub shared_buckets: SharedBuckets,
    pub counters: Counters,
}

impl Datapath {
    /// No packet meets the programs until [`Rules::start`].
    pub fn load(policy: Arc<Policy>, options: Options, pin: Option<&Path>) -> Result<Self> {
        Self::load_for(policy, options, pin, &[])
    }

    /// The same, and it takes over the spliced connections of an agent that has crashed on one of `interfaces`.
    pub fn load_for(
        policy: Arc<Policy>,
        options: Options,
        pin: Option<&Path>,
        interfaces: &[Interface],
    ) -> Result<Self> {
        privileges::check()?;
        if !options.simulated {
            kernel::check_preemption()?;
        }
        let (keeper, kept) = Keeper::new(interfaces);
        let (attachment, pinned) = Attachment::open(pin, keeper)?;
        let (mut maps, diagnostics) = SharedMaps::create(&options, pinned.as_ref())?;
        let store = maps.store.clone();
        let (earlier, splices) = pinned.map(|pinned| (pinned.rule_table, pinned.splices)).unzip();
        let splices = splices.flatten().or(kept).map(Splices::adopt).transpose()?.map(Arc::new);
        if let Some(capacity) = splices.as_ref().map(|splices| splices.capacity())
            && capacity != options.max_keys
        {
            log::warn!(
                "the earlier agent's table of spliced connections keeps its size of {capacity}, until a detach or a stop without a pin"
            );
        }
        let previous = earlier.clone().unwrap_or_default();
        let table = previous.next(&policy, previous.last_id);
        let first = Arc::new(Generation::load(policy, table, &mut maps, splices)?);

        let (publisher, receiver) = watch::channel(first.clone());
        let current = Current::from(receiver);
        let counters = Counters::new(first, store.clone());
        let shared_buckets =
            SharedBuckets::new(store.clone(), current.clone(), &maps, earlier.is_some())?;
        let mut resizer = Resizer::new(
            store.clone(),
            counters.clone(),
            options.most_keys,
            pin.map(Path::to_owned),
        );
        if let Some(former) = &maps.former {
            // So that there is room for all of the earlier agent's keys.
            resizer.grow_to(u64::from(former.capacity()) + store.extensions.len())?;
        }
        Ok(Self {
            attachment,
            resizer,
            samples: PacketSamples::new(&maps)?,
            bans: BanMaps::new(&maps)?,
            sweeper: Sweeper::new(&maps, current.clone(), counters.clone())?,
            diagnostics,
            buckets: Buckets::new(store, current),
            rules: Rules::new(maps, publisher, earlier, counters.clone(), shared_buckets.clone()),
            shared_buckets,
            counters,
        })
    }
}
