//! Where settings come from. A [`mod@file`] and the [`flags`] both become [`section`]s of plain text.

pub mod file;
pub mod flags;
pub mod section;
