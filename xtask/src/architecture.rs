//! The processors that the agent is shipped for, and building for them with musl.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::setup::{self, Purpose};
use crate::{foreign, host};

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub enum Architecture {
    #[value(name = "x86-64", alias = "x86_64", alias = "amd64")]
    X86,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86, Self::Arm64];

    pub fn own() -> Result<Self> {
        let own = Self::ALL.into_iter().find(|it| it.name() == ARCH);
        own.with_context(|| format!("there are no packages for {ARCH}"))
    }

    /// As `uname -m`, Rust and RPM have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn in_debian(self) -> &'static str {
        match self {
            Self::X86 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    fn target(self) -> String {
        format!("{}-unknown-linux-musl", self.name())
    }

    /// A Cargo command that builds static binaries for it, optimised. What that takes is installed first.
    pub fn cargo(self, args: &str) -> Result<Command> {
        setup::install_toolchain()?;
        setup::install_packages(Purpose::Static)?;
        let target = self.target();
        let sysroot = host::output(Command::new("rustc").args(["--print", "sysroot"]))?;
        if !Path::new(&sysroot).join("lib/rustlib").join(&target).is_dir() {
            host::run(Command::new("rustup").args(["target", "add", &target]))?;
        }
        let mut cargo =
            host::cargo(&format!("{args} --release --package limiter-agent --target {target}"));
        let suffix = target.replace('-', "_");
        if self != Self::own()? {
            // ring and mimalloc are in C, and must be compiled against musl's headers.
            let compiler = format!("{}-linux-gnu-gcc", self.name());
            let headers = foreign::root(self.in_debian())?
                .join(format!("usr/include/{}-linux-musl", self.name()));
            cargo.env(format!("CC_{suffix}"), &compiler);
            cargo.env(format!("CFLAGS_{suffix}"), format!("-isystem {}", headers.display()));
            cargo.env(format!("CARGO_TARGET_{}_LINKER", suffix.to_uppercase()), compiler);
        }
        Ok(cargo)
    }

    /// Returns the path of the static agent, without its symbols.
    pub fn build_agent(self) -> Result<PathBuf> {
        host::run(&mut self.cargo("build")?)?;
        let built = host::target_folder()?.join(self.target()).join("release/limiter-agent");
        let stripped = built.with_extension("stripped");
        host::run(
            Command::new(format!("{}-linux-gnu-strip", self.name()))
                .arg(built)
                .arg("-o")
                .arg(&stripped),
        )?;
        Ok(stripped)
    }
}
