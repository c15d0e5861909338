//! One policy, frozen into its own copy of the kernel programs.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use bytemuck::{Zeroable, bytes_of, cast_slice};
use limiter_common::{counters::PerCpu, mark::Seeds, settings::Settings, time::Span};
use nix::time::{ClockId, clock_getres};

use super::{Options, Stats, encode, object::Object, sys::Table, tables::Tables};
use crate::policy::Policy;

/// Marks are voided this many times while the table turns over once.
const MARK_EPOCHS_PER_TURNOVER: u32 = 8;

pub struct Generation {
    pub policy: Arc<Policy>,
    object: Mutex<Object>,
    per_cpu: Table<u32, PerCpu>,
}

impl Generation {
    pub fn load(policy: Arc<Policy>, tables: &Tables, options: &Options) -> Result<Self> {
        let jiffy = Span::saturating_from(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)?.into());
        let diagnostics = log::log_enabled!(target: "limiter_ebpf", log::Level::Debug);
        let mut seeds = Seeds::zeroed();
        getrandom::fill(bytemuck::bytes_of_mut(&mut seeds)).map_err(anyhow::Error::msg)?;
        let epochs = MARK_EPOCHS_PER_TURNOVER * super::cpu_count()?;
        let settings = Settings {
            seeds,
            generation_salt: fastrand::u64(..),
            jiffy,
            mark_lines: if options.marks { tables.mark_lines } else { 0 },
            most_matches: policy.rules.len() as u32,
            keys_per_mark_epoch: options.max_keys / epochs,
            simulated: options.simulated,
            diagnostics,
            rules_by_kind: encode::rules_by_kind(&policy),
            ..Settings::zeroed()
        };
        let object = Object::load(
            &[],
            &[
                ("SETTINGS", bytes_of(&settings)),
                ("RULES", cast_slice(&encode::rules(&policy, jiffy))),
                ("PORTS", cast_slice(&encode::ports(&policy))),
            ],
        )?;
        tables.share_with(&object)?;
        Ok(Self { policy, per_cpu: object.table("PER_CPU")?, object: Mutex::new(object) })
    }

    pub fn program(&self, name: &str) -> Result<OwnedFd> {
        self.object.lock().unwrap().program(name)
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(Stats::sum(&self.policy, &self.per_cpu.values(&0)?))
    }
}
