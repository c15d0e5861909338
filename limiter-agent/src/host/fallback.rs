//! What the agent does when it cannot have its metrics address, control socket or state folder.

use anyhow::Result;
use limiter_policy::Place;

/// `taken` is the result of trying to use `place`. If a default failed, limiting matters more than
/// `what`, so this warns and returns `None`. If a place that the user chose failed, that is an error.
pub fn or_without<T>(place: &Place<impl Sized>, what: &str, taken: Result<T>) -> Result<Option<T>> {
    match taken {
        Err(error) if place.is_default => {
            log::warn!("carrying on without {what}: {error:#}");
            Ok(None)
        }
        taken => taken.map(Some),
    }
}
