//! `doctor`: can it run here, in which mode, and if not, the remedy.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use strum::VariantNames;

use super::output::Output;
use crate::{doctor, interfaces::Interface, policy::Mode};

#[derive(Args)]
pub struct Doctor {
    /// An interface to examine; repeat it, or use commas, for several
    #[arg(long, value_name = "NAME", required = true, value_delimiter = ',', num_args = 1..)]
    iface: Vec<String>,
    /// The mode that the agent will be given
    #[arg(long, default_value = "auto")]
    #[arg(value_parser = PossibleValuesParser::new(Mode::VARIANTS).try_map(|name| name.parse::<Mode>()))]
    mode: Mode,
    /// The folder that the agent will be given
    #[arg(long, value_name = "DIR")]
    pin: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let interfaces: Vec<_> =
            self.iface.iter().map(|name| Interface::named(name)).collect::<Result<_>>()?;
        let report = doctor::examine(&interfaces, self.mode, self.pin.as_deref())?;
        let printed = self.output.print(&report);
        // The verdict outranks a closed output, which counts as success.
        ensure!(report.can_run, "the agent cannot run like this; each problem has its remedy");
        printed
    }
}
