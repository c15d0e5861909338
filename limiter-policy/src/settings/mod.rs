//! The declaration of each setting: its name, its help and its default.

pub mod of_agent;
pub mod of_rule;
mod setting;

pub use self::setting::{Arity, Setting};
