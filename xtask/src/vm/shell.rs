//! Passing words through the guest's shell unchanged.

use std::ffi::OsStr;

use anyhow::{Context, Result};

pub fn quote(word: impl AsRef<OsStr>) -> Result<String> {
    let word = word.as_ref();
    let text = word.to_str().with_context(|| format!("{} is not UTF-8", word.display()))?;
    Ok(format!("'{}'", text.replace('\'', r"'\''")))
}
