//! What the agent reports: each CPU's [`count`]s, its table of [`heavy`] keys, a [`sampling`] of the
//! packets, and the [`diagnostics`] in the debug log.

pub mod count;
mod diagnostics;
mod heavy;
mod sampling;
