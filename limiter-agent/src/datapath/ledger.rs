//! Reading and raising the buckets that a fleet shares.

use std::{
    io,
    os::fd::AsFd,
    sync::{MutexGuard, atomic::Ordering::SeqCst},
};

use anyhow::Result;
use limiter_common::{
    command::{Command, Target},
    time::Moment,
};

use super::{
    Datapath, Ring,
    account::{Account, Digest},
    generation::Generation,
    now,
};

#[derive(Default)]
pub(super) struct Accounts {
    open: Vec<Account>,
    version: u64,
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

    pub fn dirty_keys(&self) -> Result<Ring> {
        Ring::new(self.tables.dirty_keys.as_fd())
    }

    /// Until `end`, rules count as if Redis were within reach.
    pub fn set_fleet_lease(&self, end: Moment) {
        if self.tables.signals.fleet_lease_ends.swap(end.0, SeqCst) > end.0 {
            self.tables.signals.invalidate_cache();
        }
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
        self.tables.buckets.keys.table.for_each(|key, bucket| {
            let (target, is_owed) =
                (Target::key(key), bucket.unsynced != 0 || bucket.expires() > now);
            match accounts.iter().find(|account| account.owns(&target)) {
                Some(_) if is_owed => visit(target),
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

    /// The kernel answers each command in its place.
    pub fn run(&self, commands: &mut [Command]) -> Result<()> {
        self.datapath.tables.buckets.run(commands)
    }

    pub fn refill(&self, refills: &mut [Command]) -> Result<()> {
        self.datapath.run_refills(refills)
    }
}
