//! `cargo xtask`: everything that is done to this project other than `cargo build`.

mod architecture;
mod bench;
mod debian;
mod demo;
mod foreign;
mod host;
mod layers;
mod lint;
mod package;
mod releases;
mod services;
mod setup;
mod shipped;
mod soak;
mod stack;
mod test;
mod vm;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Parser};

use crate::architecture::Architecture;
use crate::setup::Purpose;

/// Each command first installs what it needs and is missing, and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what `cargo build` needs
    Setup,
    /// Build the agent and run it as root
    Run {
        /// The agent's flags, after `--`
        #[arg(last = true)]
        flags: Vec<OsString>,
    },
    /// Run every test, including those that need root
    Test {
        /// A filter and other arguments for the test binaries, after `--`
        #[arg(last = true)]
        filter: Vec<OsString>,
    },
    /// Run the kernel tests on Debian's 6.1 and 6.12, under QEMU
    Vm(vm::Options),
    /// Build a static binary, a .deb, an .rpm and a tarball, for x86-64 and for arm64
    Package {
        #[command(flatten)]
        agent: AgentChoice,
        #[command(flatten)]
        options: package::Options,
    },
    /// Run the main job from each package, and from the container image
    Shipped(shipped::Options),
    /// Boot Debian under QEMU, and take the .deb from its installation to its purge
    Debian {
        #[command(flatten)]
        agent: AgentChoice,
    },
    /// Check formatting, run clippy, on the kernel program too, and check its use of the stack
    Lint,
    /// Show the kernel programs' deepest chains of calls, as Linux 6.1 counts their stack
    Stack,
    /// Show an abuser being limited while a polite client loses nothing
    Demo {
        #[command(flatten)]
        agent: AgentChoice,
        #[command(flatten)]
        options: demo::Options,
    },
    /// Flood a small fleet while reloading, banning, killing and unplugging it
    Soak {
        #[command(flatten)]
        agent: AgentChoice,
        #[command(flatten)]
        options: soak::Options,
    },
    /// Measure what a packet costs here, in nftables and in hashlimit
    Bench {
        #[command(flatten)]
        agent: AgentChoice,
        #[command(flatten)]
        options: bench::Options,
    },
}

#[derive(Args)]
struct AgentChoice {
    /// Use this limiter-agent instead of building one
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
}

impl AgentChoice {
    /// Returns the agent's path once this process is root. Building comes first, as the user; then
    /// the same command starts again under sudo, and is told what was built.
    fn build_then_become_root(self, purpose: Purpose) -> Result<PathBuf> {
        self.obtain_then_become_root(purpose, build_agent)
    }

    fn obtain_then_become_root(
        self,
        purpose: Purpose,
        build: fn() -> Result<PathBuf>,
    ) -> Result<PathBuf> {
        setup::install_packages(purpose)?;
        let was_given = self.agent.is_some();
        let agent = self.agent.map_or_else(build, Ok)?;
        become_root((!was_given).then_some(&agent))?;
        Ok(agent)
    }
}

/// Unless this process is root, the same command starts again under sudo, with `--agent` if one was `built`.
fn become_root(built: Option<&PathBuf>) -> Result<()> {
    if host::is_root() {
        return Ok(());
    }
    let mut again = host::as_root(std::env::current_exe()?);
    again.args(std::env::args_os().skip(1));
    if let Some(agent) = built {
        again.arg("--agent").arg(agent);
    }
    Err(again.exec()).context("running sudo")
}

fn build_agent() -> Result<PathBuf> {
    setup::install_toolchain()?;
    host::run(&mut host::cargo("build --release --package limiter-agent"))?;
    Ok(host::target_folder()?.join("release/limiter-agent"))
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Setup => {
            setup::install_toolchain()?;
            eprintln!("Set-up is complete: `cargo build --release` builds the agent.");
            Ok(())
        }
        // Replacing this process leaves signals and the exit status to the agent.
        Task::Run { flags } => {
            Err(host::as_root(build_agent()?).args(flags).exec()).context("starting the agent")
        }
        Task::Test { filter } => test::run(&filter),
        Task::Vm(options) => vm::run(&options),
        Task::Package { agent, options } => package::run(agent.agent, options),
        Task::Shipped(options) => {
            setup::install_packages(Purpose::Shipped)?;
            become_root(None)?;
            shipped::run(options)
        }
        Task::Debian { agent } => {
            releases::build_missing()?;
            let build = || Architecture::own()?.build_agent();
            debian::run(&agent.obtain_then_become_root(Purpose::Debian, build)?)
        }
        Task::Lint => lint::run(),
        Task::Stack => stack::run(),
        Task::Demo { agent, options } => {
            let (purpose, scene) = options.scene();
            scene(&agent.build_then_become_root(purpose)?, &options)
        }
        Task::Soak { agent, options } => {
            soak::run(&agent.build_then_become_root(Purpose::Fleet)?, &options)
        }
        Task::Bench { agent, options } => {
            bench::run(&agent.build_then_become_root(Purpose::Bench)?, &options)
        }
    }
}
