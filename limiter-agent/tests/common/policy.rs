//! Policies for the tests that call the agent's library. A mistake in one fails the test.

use limiter_policy::{Config, Flags, Policy};

/// `flags` is split at whitespace.
pub fn config_from_flags(flags: &str) -> Config {
    Config::load(&Flags::from_words(flags.split_whitespace()).unwrap()).unwrap()
}

pub fn config_from_toml(text: &str) -> Config {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    config_from_flags(&format!("--config {}", file.path().display()))
}

pub fn policy(flags: &str) -> Policy {
    config_from_flags(flags).policy
}

pub fn file_policy(text: &str) -> Policy {
    config_from_toml(text).policy
}
