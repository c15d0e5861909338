//! What the agent reports: each CPU's [`count`]s, its tables of [`heavy`] keys, and the
//! [`diagnostics`] in the debug log.

pub mod count;
mod diagnostics;
mod heavy;
