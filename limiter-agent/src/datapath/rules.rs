//! Putting a policy in force: the first, and each one after it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use limiter_common::state::RuleId;
use limiter_policy::Policy;
use tokio::sync::watch;

use super::{
    attachment::{Attachment, Placement, Places},
    counters::Counters,
    delay_queue::DelayQueue,
    generation::{Current, Generation},
    maps::SharedMaps,
    open::OpenTables,
    regulars::RegularMaps,
    rule_table::RuleTable,
    shared_buckets::SharedBuckets,
    store::handover,
};
use crate::host::interfaces::Interface;

pub struct Rules {
    pub(super) maps: SharedMaps,
    current: watch::Sender<Arc<Generation>>,
    /// An earlier agent's, until [`Rules::start`] takes over from it.
    inherited: Option<RuleTable>,
    /// Counts those of failed reloads too, whose programs may have made buckets.
    last_id: RuleId,
    counters: Counters,
    shared_buckets: SharedBuckets,
}

impl Rules {
    pub(super) fn new(
        maps: SharedMaps,
        current: watch::Sender<Arc<Generation>>,
        inherited: Option<RuleTable>,
        counters: Counters,
        shared_buckets: SharedBuckets,
    ) -> Self {
        let last_id = current.borrow().table.last_id;
        Self { maps, current, inherited, last_id, counters, shared_buckets }
    }

    pub(super) fn generation(&self) -> Arc<Generation> {
        self.current.borrow().clone()
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.generation().policy.clone()
    }

    /// For those who only read the policy.
    pub fn current(&self) -> Current {
        self.current.subscribe().into()
    }

    /// How many instructions the verifier goes through for each program under this policy.
    pub fn verifier_costs(&self) -> Result<Vec<(String, u32)>> {
        self.generation().programs.verifier_costs()
    }

    /// Due before a reload to a policy that holds packets.
    pub fn delay_queue(&mut self) -> Result<Arc<DelayQueue>> {
        self.maps.open_delay_queue()
    }

    /// Sets the Ethernet addresses whose frames may be answered, by the index of their interface.
    pub fn set_receivers(&mut self, receivers: &BTreeMap<u32, BTreeSet<[u8; 6]>>) -> Result<()> {
        Ok(self.maps.receivers()?.set(receivers)?)
    }

    /// Due before a reload to a policy that prefers regulars.
    pub fn regular_maps(&mut self) -> Result<Arc<RegularMaps>> {
        self.maps.regulars()
    }

    /// Due before a reload to a policy that has caps.
    pub fn open_tables(&mut self) -> Result<Arc<OpenTables>> {
        self.maps.open_tables()
    }

    /// If this fails, whatever was enforcing before still is, unless the error says otherwise.
    pub fn start(
        &mut self,
        attachment: &mut Attachment,
        interfaces: &[Interface],
        placement: Placement,
    ) -> Result<()> {
        let (first, store) = (self.generation(), self.maps.store.clone());
        let (inherited, former) = (self.inherited.as_ref(), self.maps.former.as_ref());
        if let Some(inherited) = inherited {
            attachment.reserve_ids(inherited, self.last_id)?;
            handover::clear_new_budgets(&store, inherited, &first.table)?;
        }
        let migrate = former.zip(inherited).map(|(former, inherited)| {
            || handover::migrate(former, &store, inherited, &first.table)
        });
        let started = attachment.start(&first, interfaces, placement, &store, migrate);
        if let Some(inherited) = inherited.filter(|_| started.is_err()) {
            // The programs may have met some packets, and charged the pinned buckets by their limits.
            store.clock.wait_for_programs();
            if let Err(error) = handover::run(&store, &first.table, inherited) {
                log::error!(
                    "some buckets may be stricter than their rules until they refill, or `refill` fills them: {error:#}"
                );
            }
        }
        started?;

        let Some(inherited) = self.inherited.take() else { return Ok(()) };
        if let Err(error) = self.finish_adoption(attachment, &inherited) {
            log::error!(
                "the new rules are in force, but old buckets may be too strict until they refill, or `refill` fills them: {error:#}"
            );
        }
        self.shared_buckets.resume();
        Ok(())
    }

    fn finish_adoption(&mut self, attachment: &mut Attachment, earlier: &RuleTable) -> Result<()> {
        let (first, store) = (self.generation(), self.maps.store.clone());
        store.clock.wait_for_programs();
        let fitted = handover::run(&store, earlier, &first.table);
        let refilled = store.refill_replies();
        // Only a new generation lets go of the former table.
        if self.maps.former.take().is_some() {
            self.reload(first.policy.clone(), attachment)?;
        }
        fitted.and(refilled)
    }

    /// If this fails, the old policy is still in force on every interface.
    pub fn reload(&mut self, policy: Arc<Policy>, attachment: &mut Attachment) -> Result<()> {
        self.replace(policy, attachment, None)
    }

    /// A reload that may change the interfaces too. It keeps the programs if new ones would be the
    /// same, since some drivers reset the link for a swap.
    pub fn update(
        &mut self,
        policy: Arc<Policy>,
        attachment: &mut Attachment,
        places: Places,
    ) -> Result<()> {
        let old = self.generation();
        let is_settled =
            old.table.last_id == self.last_id && old.splices.is_some() == old.policy.challenges();
        if is_settled && old.policy == policy {
            return attachment.switch(&old, Some(places));
        }
        self.replace(policy, attachment, Some(places))
    }

    fn replace(
        &mut self,
        policy: Arc<Policy>,
        attachment: &mut Attachment,
        places: Option<Places>,
    ) -> Result<()> {
        let old = self.generation();
        let table = old.table.next(&policy, self.last_id);
        self.last_id = table.last_id;
        // While a rule challenges, a connection may be spliced up to the moment of the swap.
        let splices = match &old.splices {
            Some(splices)
                if policy.challenges() || old.policy.challenges() || !splices.is_empty()? =>
            {
                Some(splices.clone())
            }
            _ => None,
        };
        let new = Arc::new(Generation::load(policy, table, &mut self.maps, splices)?);
        attachment.reserve_ids(&old.table, self.last_id)?;
        handover::clear_new_budgets(&self.maps.store, &old.table, &new.table)?;

        self.shared_buckets.suspend_rules_missing_from(&new);
        let switched = attachment.switch(&new, places);
        let tidied = if switched.is_ok() {
            self.current.send_replace(new.clone());
            self.retire(&old, &new)
        } else {
            self.discard(&new, &old)
        };
        self.shared_buckets.resume();
        if let Err(error) = tidied {
            log::error!(
                "some buckets may be stricter than their rules until they refill, or `refill` fills them: {error:#}"
            );
        }
        switched
    }

    fn retire(&self, old: &Arc<Generation>, new: &Arc<Generation>) -> Result<()> {
        let store = &self.maps.store;
        self.counters.retire(old, new)?;
        if old.policy.replies != new.policy.replies {
            store.refill_replies()?;
        }
        if new.table.changes(&old.table) {
            handover::run(store, &old.table, &new.table)?;
        }
        Ok(())
    }

    /// A generation that was swapped out again may have met some packets.
    fn discard(&self, failed: &Arc<Generation>, kept: &Arc<Generation>) -> Result<()> {
        self.counters.retire(failed, kept)?;
        if kept.table.changes(&failed.table) {
            handover::run(&self.maps.store, &failed.table, &kept.table)?;
        }
        Ok(())
    }
}
