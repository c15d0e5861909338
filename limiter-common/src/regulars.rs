//! What the kernel and the agent tell each other about regulars: the sources that a rule has come to know.
//!
//! The kernel reports [`Sighting`]s, and the agent decides who is a regular. Its keys are a source's under the rule's
//! prefix lengths, with an id that comes from the rule's name, so that they outlast any other change to the rule.

use bytemuck::{Pod, Zeroable};

use crate::{state::Key, time::Moment};

/// Over all rules.
pub const MOST_REGULARS: u32 = 1_000_000;
/// Words in the table by which the kernel knows that it has reported a source lately.
pub const RECENT_SOURCES: u32 = 1 << 17;
pub const SIGHTINGS_BYTES: u32 = 2 << 20;

/// A rule has admitted a source while it was calm, or has met one of its regulars.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sighting {
    pub source: Key,
    pub at: Moment,
    /// One or zero.
    pub is_calm: u64,
}
