//! `cargo xtask test`.

use std::ffi::OsString;

use anyhow::Result;

use crate::setup::{self, Purpose};
use crate::{host, releases};

pub fn run(filter: &[OsString]) -> Result<()> {
    setup::install_toolchain()?;
    setup::install_packages(Purpose::Test)?;
    releases::build_missing()?;

    let mut cargo = host::cargo("test --workspace --no-fail-fast");
    if !host::is_root() {
        // A runner elevates only the test binaries, so the build's files stay the user's.
        eprintln!("Some tests load BPF programs, so the test binaries run under sudo");
        let runner = "sudo --preserve-env=PROPTEST_RNG_SEED,PROPTEST_CASES";
        cargo.args(["--config", &format!(r#"target."cfg(all())".runner = "{runner}""#)]);
    }
    // The tests that need root are marked as ignored, so that plain `cargo test` works without it.
    host::run(cargo.args(["--", "--include-ignored"]).args(filter))
}
