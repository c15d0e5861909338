//! Reading and raising the buckets that a fleet shares.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::MutexGuard,
};

use anyhow::{Context, Result};
use limiter_common::{
    fleet::{MAX_SETTLEMENTS, Settlement, Step},
    order::{Operation, Order, Target},
    time::Moment,
};

use super::{
    Datapath, Ring,
    account::{Account, Digest},
    generation::Generation,
    now,
    object::Object,
    sys,
};

/// The ring in which the kernel leaves its notes, and the program that settles them.
pub(super) struct Notes {
    ring: OwnedFd,
    settle: OwnedFd,
}

impl Notes {
    pub(super) fn new(object: &mut Object) -> Result<Self> {
        let ring = object.map("NOTES")?.try_clone_to_owned()?;
        Ok(Self { ring, settle: object.program("limiter_settle")? })
    }

    pub(super) fn share_with(&self, generation: &Object) -> Result<()> {
        generation.share("NOTES", self.ring.as_fd())
    }
}

#[derive(Default)]
pub(super) struct Accounts {
    open: Vec<Account>,
    version: u64,
    made_since_marks_were_voided: u32,
}

/// While this is held, no reload changes the meaning of an open account's buckets.
pub struct Ledger<'a> {
    datapath: &'a Datapath,
    accounts: MutexGuard<'a, Accounts>,
}

fn accounts_of(generation: &Generation) -> Vec<Account> {
    let shared = generation.rules().filter(|(rule, _)| rule.shared.is_some());
    shared.map(|(rule, member)| Account::new(rule, member)).collect()
}

impl Datapath {
    pub fn ledger(&self) -> Ledger<'_> {
        Ledger { datapath: self, accounts: self.accounts.lock().unwrap() }
    }

    /// Closes the accounts whose buckets a change to `next` is going to rewrite.
    pub(super) fn close_accounts_missing_from(&self, next: &Generation) {
        let next = accounts_of(next);
        self.accounts.lock().unwrap().open.retain(|account| next.contains(account));
    }

    pub fn open_accounts(&self) {
        let current = accounts_of(&self.generation());
        let mut accounts = self.accounts.lock().unwrap();
        accounts.version += u64::from(accounts.open != current);
        accounts.open = current;
    }

    fn notes(&self) -> Result<&Notes> {
        self.tables.notes.as_ref().context("the kernel program was loaded without Redis")
    }

    pub fn note_ring(&self) -> Result<Ring> {
        Ring::new(self.notes()?.ring.as_fd())
    }

    /// Until `end`, rules count as if Redis were within reach.
    pub fn set_fleet_lease(&self, end: Moment) -> io::Result<()> {
        let lease = Order::signal(Operation::SET_FLEET_LEASE, end.0);
        let is_over = end <= now();
        self.tables.carry_out(&[lease, Order::VOID_MARKS][..if is_over { 2 } else { 1 }])
    }

    /// Visits each shared bucket that is not as good as new, until `visit` fails.
    pub fn for_each_shared(&self, mut visit: impl FnMut(Target) -> io::Result<()>) -> Result<()> {
        let (accounts, now) = (self.ledger().accounts().to_vec(), now());
        if accounts.is_empty() {
            return Ok(());
        }
        accounts
            .iter()
            .filter_map(|account| account.budget)
            .map(Target::budget)
            .try_for_each(&mut visit)?;
        self.tables.buckets.for_each(|&key, values| {
            let (target, bucket) = (Target::key(key), &values[0]);
            let is_owed = |account: &Account| {
                let full_at = account.meter.parts(bucket.state).0;
                bucket.unsettled != 0 || full_at.max(bucket.penalty_ends) > now
            };
            match accounts.iter().find(|account| account.owns(&target)) {
                Some(account) if is_owed(account) => visit(target),
                _ => Ok(()),
            }
        })?;
        Ok(())
    }
}

impl Ledger<'_> {
    /// Changes when an account is opened.
    pub fn version(&self) -> u64 {
        self.accounts.version
    }

    pub fn accounts(&self) -> &[Account] {
        &self.accounts.open
    }

    pub fn owner_of(&self, target: &Target) -> Option<&Account> {
        self.accounts().iter().find(|account| account.owns(target))
    }

    pub fn account(&self, digest: Digest) -> Option<&Account> {
        self.accounts().iter().find(|account| account.digest == digest)
    }

    /// The kernel answers each settlement in its place.
    pub fn settle(&mut self, settlements: &mut [Settlement]) -> Result<()> {
        let Datapath { tables, options, .. } = self.datapath;
        let program = self.datapath.notes()?.settle.as_fd();
        for batch in settlements.chunks_mut(MAX_SETTLEMENTS) {
            let mut bytes = bytemuck::cast_slice(batch).to_vec();
            sys::test_run(program, &mut bytes).context("cannot settle shared buckets")?;
            bytemuck::cast_slice_mut(batch).copy_from_slice(&bytes);
        }
        let made = settlements.iter().filter(|settlement| settlement.step == Step::MADE).count();
        if made > 0 {
            self.datapath.live().keys_gone -= made as i64;
        }
        // A key that is refused by its mark does not touch its bucket, which these would evict.
        self.accounts.made_since_marks_were_voided += made as u32;
        if self.accounts.made_since_marks_were_voided > options.max_keys / 8 {
            self.accounts.made_since_marks_were_voided = 0;
            tables.carry_out(&[Order::VOID_MARKS])?;
        }
        Ok(())
    }

    pub fn refill(&self, targets: &[Target]) -> io::Result<()> {
        self.datapath.refill_buckets(targets.iter().copied())
    }
}
