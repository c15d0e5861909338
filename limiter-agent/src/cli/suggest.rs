//! `suggest`: a rule that fits a capture.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use limiter_policy::{ConfigError, Geo, Ports, Unit, parse_choice};

use super::{capture, output::Output};
use crate::offline::suggest::Survey;

#[derive(Args)]
pub struct Suggest {
    /// A pcap or pcapng file, or - for standard input
    capture: PathBuf,
    /// The ports to protect [default: the one that most sources send to]
    #[arg(long, value_name = "PORTS")]
    port: Vec<Ports>,
    /// packets, bytes, connections or requests [default: connections for TCP and QUIC, packets for other UDP]
    #[arg(long, value_parser = parse_choice::<Unit>)]
    unit: Option<Unit>,
    /// A MaxMind DB file, to show the country and the AS of each outlier
    #[arg(long, value_name = "FILE")]
    geo: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Suggest {
    pub fn run(self) -> Result<()> {
        let mut geo = Geo::default();
        self.geo.iter().try_for_each(|path| geo.open(path)).map_err(ConfigError::new)?;
        let input = capture::Input::open(&self.capture, true)?;
        let mut survey = Survey::new(self.port.into_iter().reduce(Ports::with), self.unit)?;
        let is_cut_off = input.for_each(|record| survey.add(record))?;
        self.output.print(&survey.finish(is_cut_off, &geo)?)
    }
}
