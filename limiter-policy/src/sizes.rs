//! How large the lists are, and what a reload does to that.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::model::Policy;
use crate::text::{counted, quoted};

/// Prefixes, by names that are safe to print.
#[derive(Clone, Debug, Default)]
pub struct ListSizes {
    files: Vec<(String, usize)>,
    settings: Vec<(String, usize)>,
}

/// The fields' names are those of `--json`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ListChange {
    pub name: String,
    pub before: usize,
    pub after: usize,
}

fn compare(old: &[(String, usize)], new: &[(String, usize)]) -> Vec<ListChange> {
    let change = |(name, after): &(String, usize)| {
        let before = old.iter().find(|(known, _)| known == name).map_or(0, |&(_, size)| size);
        ListChange { name: name.clone(), before, after: *after }
    };
    new.iter().map(change).collect()
}

impl ListSizes {
    pub(super) fn new(policy: &Policy, files: Vec<(String, usize)>) -> Self {
        let own = [("allow".into(), policy.allow.len()), ("deny".into(), policy.deny.len())];
        let groups = policy.groups.iter();
        let groups = groups.map(|it| (format!("group {}", quoted(&it.name)), it.prefixes.len()));
        let origins = policy.origins.iter().map(|(origin, &size)| (origin.to_string(), size));
        Self { files, settings: own.into_iter().chain(groups).chain(origins).collect() }
    }

    /// Of each setting whose size has changed, and of every file.
    pub fn since(&self, old: &Self) -> Vec<ListChange> {
        let settings =
            compare(&old.settings, &self.settings).into_iter().filter(|it| it.before != it.after);
        settings.chain(compare(&old.files, &self.files)).collect()
    }

    /// An empty file has a warning of its own.
    pub fn warnings_since(&self, old: &Self) -> impl Iterator<Item = String> + use<> {
        let files = compare(&old.files, &self.files).into_iter();
        files.filter(|file| file.after > 0 && 2 * file.after < file.before).map(|file| {
            format!("{} has lost more than half of its prefixes; was it cut short?", file.name)
        })
    }
}

impl Display for ListChange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}, ", self.name, counted(self.after as u64, "prefix"))?;
        if self.before == self.after {
            write!(out, "as before")
        } else {
            write!(out, "was {}", self.before)
        }
    }
}
