//! `cargo xtask lint`.

use std::env::consts::ARCH;

use anyhow::Result;

use crate::{host, layers, setup, stack};

pub fn run() -> Result<()> {
    setup::install_toolchain()?;
    layers::check(host::workspace())?;
    host::run(&mut host::cargo("fmt --all --check"))?;
    host::run(&mut host::cargo("clippy --workspace --all-targets -- -D warnings"))?;
    stack::check_built()?;
    // `--all-targets` leaves out a target with `test = false`.
    host::run(&mut host::cargo("clippy --workspace --test devices -- -D warnings"))?;

    // Built for the host, the kernel crate is empty, so the run above saw none of it.
    let mut kernel = host::cargo(
        "clippy --package limiter-ebpf --target bpfel-unknown-none -Zbuild-std=core \
         --profile bpf -- -D warnings",
    );
    kernel
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", format!(r#"--cfg=bpf_target_arch="{ARCH}""#));
    host::run(&mut kernel)
}
