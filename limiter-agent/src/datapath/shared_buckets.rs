//! Reading and raising the buckets that a fleet shares.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, atomic::Ordering::SeqCst},
};

use anyhow::Result;
use limiter_common::{
    command::{Command, Target},
    fleet::DirtyKey,
    time::Moment,
};
use limiter_policy::{Policy, Rule};
use parking_lot::{Mutex, MutexGuard};

use super::{
    declared::{DIRTY_KEYS, Maps},
    generation::{Current, Generation},
    maps::SharedMaps,
    shared_rule::{Digest, SharedRule},
    store::Store,
    sys::Ring,
};

/// The shared rules whose buckets no reload is rewriting.
struct Active {
    rules: Vec<SharedRule>,
    version: u64,
}

#[derive(Clone)]
pub struct SharedBuckets {
    store: Arc<Store>,
    current: Current,
    active: Arc<Mutex<Active>>,
    dirty_keys: Arc<OwnedFd>,
}

/// While this is held, no reload changes the meaning of its rules' buckets.
pub struct SharedGuard<'a> {
    store: &'a Store,
    active: MutexGuard<'a, Active>,
}

fn shared_rules(generation: &Generation) -> Vec<SharedRule> {
    let shared = generation.rules().filter(|(rule, _)| rule.shared.is_some());
    let both = |(rule, entry): (&Rule, _)| {
        let own = SharedRule::new(rule, entry);
        let for_quic = rule.counts_quic().then(|| own.for_quic());
        std::iter::once(own).chain(for_quic)
    };
    shared.flat_map(both).collect()
}

impl SharedBuckets {
    /// Buckets that `are_inherited` must first be fitted to their rules, and are shared only after [`Self::resume`].
    pub(super) fn new(
        store: Arc<Store>,
        current: Current,
        maps: &SharedMaps,
        are_inherited: bool,
    ) -> Result<Self> {
        let rules = if are_inherited { Vec::new() } else { shared_rules(&current.generation()) };
        let active = Active { rules, version: 0 };
        let dirty_keys = maps.map(DIRTY_KEYS.name)?.try_clone_to_owned()?.into();
        Ok(Self { store, current, active: Arc::new(active.into()), dirty_keys })
    }

    pub fn lock(&self) -> SharedGuard<'_> {
        SharedGuard { store: &self.store, active: self.active.lock() }
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.current.policy()
    }

    /// A change to `next` is going to rewrite the buckets of these rules.
    pub(super) fn suspend_rules_missing_from(&self, next: &Generation) {
        let next = shared_rules(next);
        self.lock().active.rules.retain(|rule| next.contains(rule));
    }

    pub(super) fn resume(&self) {
        let (rules, active) = (shared_rules(&self.current.generation()), &mut self.lock().active);
        active.version += u64::from(active.rules != rules);
        active.rules = rules;
    }

    pub fn dirty_keys(&self) -> Result<Ring<DirtyKey>> {
        DIRTY_KEYS.open(self.dirty_keys.as_fd())
    }

    /// Until `end`, rules count as if Redis were within reach.
    pub fn set_lease(&self, end: Moment) {
        if self.store.signals.fleet_lease_ends.swap(end.0, SeqCst) > end.0 {
            self.store.signals.invalidate_cache();
        }
    }

    /// Visits each shared bucket that is not as good as new, until `visit` fails.
    pub fn for_each(&self, mut visit: impl FnMut(Target) -> io::Result<()>) -> io::Result<()> {
        let (rules, now) = (self.lock().rules().to_vec(), self.store.clock.now());
        if rules.is_empty() {
            return Ok(());
        }
        rules.iter().filter_map(|rule| rule.budget).map(Target::budget).try_for_each(&mut visit)?;
        self.store.for_each(|key, bucket| {
            let (target, is_owed) =
                (Target::key(key), bucket.unsynced != 0 || bucket.expires() > now);
            match rules.iter().find(|rule| rule.owns(&target)) {
                Some(_) if is_owed => visit(target),
                _ => Ok(()),
            }
        })
    }
}

impl SharedGuard<'_> {
    /// Changes when a rule begins to be shared.
    pub fn version(&self) -> u64 {
        self.active.version
    }

    pub fn rules(&self) -> &[SharedRule] {
        &self.active.rules
    }

    pub fn owner_of(&self, target: &Target) -> Option<&SharedRule> {
        self.rules().iter().find(|rule| rule.owns(target))
    }

    pub fn rule(&self, digest: Digest) -> Option<&SharedRule> {
        self.rules().iter().find(|rule| rule.digest == digest)
    }

    /// The kernel answers each command in its place.
    pub fn run(&self, commands: &mut [Command]) -> Result<()> {
        self.store.run(commands)
    }

    pub fn refill(&self, refills: &mut [Command]) -> Result<()> {
        self.store.refill(refills)
    }
}
