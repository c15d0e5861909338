//! `replay`: what the rules would do to a capture.

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::Output;
use crate::{
    datapath::Outcome,
    policy::{Config, Flags},
    replay::{Capture, Run},
    text::quoted,
};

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
        let unreadable = || format!("cannot read {}", quoted(&self.capture.to_string_lossy()));
        let (input, length) = open(&self.capture).with_context(unreadable)?;
        let progress = self.progress_bar(length)?;
        let mut capture = Capture::open(progress.wrap_read(input)).with_context(unreadable)?;
        let mut run = Run::new(config.policy, config.agent.max_keys)?;

        let mut lines = BufWriter::new(io::stdout());
        while let Some(record) = capture.next_record().with_context(unreadable)? {
            let outcome = run.judge(record)?;
            if self.verdicts {
                write_verdict(&mut lines, run.packets(), outcome)?;
            }
        }
        lines.flush()?;
        progress.finish_and_clear();

        let report = run.finish(capture.is_cut_off())?;
        if !self.verdicts {
            self.output.print(&report)?;
        }
        report.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(())
    }

    /// indicatif draws only if standard error is a terminal.
    fn progress_bar(&self, length: Option<u64>) -> Result<ProgressBar> {
        let (bar, template) = match length {
            _ if self.verdicts && io::stdout().is_terminal() => return Ok(ProgressBar::hidden()),
            Some(length) => (ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes}, {eta}"),
            None => (ProgressBar::new_spinner(), "{spinner} {bytes}"),
        };
        let style = ProgressStyle::with_template(template)?;
        Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear))
    }
}

/// With the length, if it is known.
fn open(path: &Path) -> io::Result<(Box<dyn Read>, Option<u64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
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
