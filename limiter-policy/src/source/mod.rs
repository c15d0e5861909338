//! Where settings come from. A [`mod@file`] and the [`flags`] both become [`section`]s of plain text.

pub mod bytes;
pub mod file;
pub mod flags;
pub mod include;
pub mod section;
mod wildcards;
