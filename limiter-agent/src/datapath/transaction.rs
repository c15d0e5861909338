//! Changing the kernel's state whole, or not at all.

use anyhow::Result;

#[derive(Debug, thiserror::Error)]
#[error("{error:#}; part of the change stays, because {stuck:#}")]
pub struct PartlyDone {
    error: anyhow::Error,
    stuck: anyhow::Error,
}

/// How to undo each step so far. What cannot be undone belongs after the transaction.
pub struct Transaction(Vec<Box<dyn FnOnce() -> Result<()>>>);

impl Transaction {
    /// If `work` fails, its steps are undone, the last first.
    pub fn run<T>(work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut transaction = Self(Vec::new());
        work(&mut transaction).map_err(|error| {
            // A step that stays may rely on those before it, so they stay too.
            match transaction.0.into_iter().rev().try_for_each(|undo| undo()) {
                Ok(()) => error,
                Err(stuck) => PartlyDone { error, stuck }.into(),
            }
        })
    }

    pub fn on_failure(&mut self, undo: impl FnOnce() -> Result<()> + 'static) {
        self.0.push(Box::new(undo));
    }
}
