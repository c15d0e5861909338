//! `replay`: what the rules would do to a capture.

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::Result;
use clap::Args;
use limiter_policy::{Config, Flags};

use super::{capture::Input, output::Output};
use crate::{datapath::Outcome, offline::replay::Run};

#[derive(Args)]
pub struct Replay {
    /// A pcap or pcapng file, or - for standard input
    capture: PathBuf,
    /// Print each packet's number and verdict in place of the report
    #[arg(long, conflicts_with = "json")]
    verdicts: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let config = Config::load(&self.flags)?;
        config.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        let input = Input::open(&self.capture, !(self.verdicts && io::stdout().is_terminal()))?;
        let mut run = Run::new(config.policy, config.agent.max_keys)?;

        let mut lines = BufWriter::new(io::stdout());
        let is_cut_off = input.for_each(|record| {
            let outcome = run.judge(record)?;
            if self.verdicts {
                write_verdict(&mut lines, run.packets(), outcome)?;
            }
            Ok(true)
        })?;
        lines.flush()?;

        let report = run.finish(is_cut_off)?;
        if !self.verdicts {
            self.output.print(&report)?;
        }
        report.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(())
    }
}

fn write_verdict(lines: &mut impl Write, number: u64, outcome: Option<Outcome>) -> io::Result<()> {
    match outcome {
        None => writeln!(lines, "{number} ignored"),
        Some(Outcome::Passed) => writeln!(lines, "{number} passed"),
        Some(Outcome::Dropped) => writeln!(lines, "{number} dropped"),
        Some(Outcome::Rejected) => writeln!(lines, "{number} rejected"),
        Some(Outcome::Delayed(wait)) => {
            // To the microsecond, and with no trailing zeros.
            let milliseconds = (wait.as_secs_f64() * 1e6).round() / 1e3;
            writeln!(lines, "{number} delayed {milliseconds}")
        }
    }
}
