//! `doctor`: can it run here, in which mode, and if not, the remedy.

use anyhow::{Result, ensure};
use clap::Args;
use limiter_policy::{Config, ConfigError, Flags};

use super::output::Output;
use crate::{
    diagnose::doctor,
    host::interfaces::{absence, is_awaited, select},
};

#[derive(Args)]
#[command(mut_arg("iface", |iface| iface.num_args(1..)))]
pub struct Doctor {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let (settings, policy) = Config::load_if_any(&self.flags)?;
        ensure!(
            !settings.interfaces.is_empty(),
            ConfigError::new("name the interface to examine with --iface")
        );
        let (mut interfaces, mut awaited) = (Vec::new(), Vec::new());
        for (name, found) in select(&settings.interfaces)? {
            match found? {
                Some(interface) => interfaces.push(interface),
                None if is_awaited(&settings) => awaited.push(name),
                None => return Err(ConfigError::new(absence(&name)).into()),
            }
        }
        let mut report = doctor::examine(&interfaces, &settings, policy.as_ref())?;
        awaited.iter().for_each(|name| report.awaits(name));
        let printed = self.output.print(&report);
        // The verdict outranks a closed output, which counts as success.
        ensure!(report.can_run, "the agent cannot run like this; each problem has its remedy");
        printed
    }
}
