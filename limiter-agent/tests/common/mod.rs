//! What the test binaries share. Each includes this folder as its module `common`.

#![allow(dead_code, unused_imports, unused_macros, reason = "each test binary uses only a part")]

#[macro_use]
mod modes;

mod host;
pub mod page;
pub mod policy;

use anyhow::Result;
use limiter_testbed::Sandbox;

pub use self::host::Host;

pub const BINARY: &str = env!("CARGO_BIN_EXE_limiter-agent");
/// The port that most tests limit.
pub const PORT: u16 = 8080;
/// The configuration file, inside a sandbox.
pub const CONFIG: &str = "/run/limiter.toml";
/// The pin's folder on a [`Host`].
pub const PIN: &str = "/sys/fs/bpf/limiter";
pub const WITH_PIN: &str = "--pin /sys/fs/bpf/limiter";

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// Runs a command that must exit with `status` and print only an error, and returns that error.
pub fn failure(sandbox: &Sandbox, command: &str, status: i32) -> Result<String> {
    let outcome = sandbox.run(command)?;
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(status), ""), "{}", outcome.stderr);
    Ok(outcome.stderr)
}
