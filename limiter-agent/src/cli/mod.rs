//! The command line.

mod capture;
mod check;
mod detach;
mod doctor;
mod events;
mod explanation;
mod list;
mod lists;
mod manual;
mod output;
mod remote;
mod replay;
mod suggest;
mod times;
mod top;
mod wording;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use limiter_policy::{ConfigError, Flags};

use crate::{
    daemon::{self, Supervisor},
    host::logging::{self, Outlet},
};

/// Limits the rate of incoming traffic at the network card.
#[derive(Parser)]
#[command(
    name = "limiter-agent",
    version,
    arg_required_else_help = true,
    args_conflicts_with_subcommands = true,
    after_help = "Example:\n  sudo limiter-agent --iface eth0 --port 8080 --rate 10"
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Validate the rules and say each in words; needs no root
    Check(check::Check),
    /// Print the configuration's JSON Schema, for editors and CI
    Schema,
    /// Say whether it can run here, in which mode, and if not, the remedy
    Doctor(doctor::Doctor),
    /// Show what the rules would do to a capture, attached to nothing
    Replay(replay::Replay),
    /// Propose a rate and burst from a capture, and name its outliers
    Suggest(suggest::Suggest),
    /// Watch each rule, and the keys that are refused most, pass most, or hold most connections
    Top(top::Options),
    /// Show what has happened: who was refused, bans, reloads and outages
    Events(events::Events),
    /// Show bans, allowances and penalties, with the time left
    List(lists::Where),
    #[command(flatten)]
    Change(lists::Change),
    /// Stop the limiting that --pin keeps running, with or without an agent
    Detach(detach::Detach),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual { folder: PathBuf },
    #[command(flatten)]
    Remote(remote::Remote),
}

impl Cli {
    fn run(self, supervisor: &Supervisor) -> anyhow::Result<()> {
        match self.command {
            None => daemon::run(self.flags, supervisor),
            Some(Command::Check(check)) => check.run(),
            Some(Command::Schema) => {
                Ok(io::stdout()
                    .write_all(format!("{:#}\n", limiter_policy::schema()).as_bytes())?)
            }
            Some(Command::Detach(detach)) => detach.run(),
            Some(Command::Doctor(doctor)) => doctor.run(),
            Some(Command::Manual { folder }) => manual::write(Self::command(), &folder),
            Some(Command::Replay(replay)) => replay.run(),
            Some(Command::Events(events)) => events.run(),
            Some(Command::List(place)) => list::run(&place),
            Some(Command::Change(change)) => change.run(),
            Some(Command::Suggest(suggest)) => suggest.run(),
            Some(Command::Top(top)) => top.run(),
            Some(Command::Remote(remote)) => remote.run(),
        }
    }
}

pub fn main() -> ExitCode {
    crate::host::memory::map_large_blocks();
    crate::host::descriptors::raise_limit();
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        // The message quotes the argument, so it is made again from ones that hold no password.
        let public = std::env::args_os()
            .map(|word| limiter_policy::text::before_password(&word.to_string_lossy()).to_owned());
        Cli::try_parse_from(public).err().unwrap_or(error).exit()
    });
    let supervisor = Supervisor::default();
    // A command may wait for its reader, and the agent may not.
    let outlet = cli
        .command
        .is_none()
        .then(|| daemon::start_output(&supervisor, io::stderr()).ok())
        .flatten();
    outlet.iter().for_each(Outlet::report_panics);
    let stderr = || -> Box<dyn Write + Send> {
        match outlet.clone() {
            Some(outlet) => Box::new(outlet),
            None => Box::new(io::stderr()),
        }
    };
    logging::start(stderr());
    let status = match cli.run(&supervisor) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading the output has what it wanted.
        Err(error) if is_closed_output(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // If this fails too, the status is all that is left.
            stderr().write_all(format!("error: {error:#}\n").as_bytes()).ok();
            ExitCode::from(if error.is::<ConfigError>() { 2 } else { 1 })
        }
    };
    outlet.as_ref().map(Outlet::finish);
    status
}

/// Every other write adds context to its errors.
fn is_closed_output(error: &anyhow::Error) -> bool {
    let broken = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    error.chain().count() == 1 && error.downcast_ref().is_some_and(broken)
}
