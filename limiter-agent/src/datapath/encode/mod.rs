//! From a policy to the contents of its read-only maps. A new setting of a rule arrives in [`rules`].

mod cache;
pub mod conn_limit;
pub mod keys;
pub mod ranges;
pub mod requests;
pub mod rules;
mod sets;
pub mod settings;
