//! The real agent.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use limiter_testbed::xdp::{self, Attachment, Mode, Program};
use limiter_testbed::{Agent, Namespace, Process, Redis, Sandbox};

use super::{Subject, Tally};
use crate::bench::rig::Rig;
use crate::bench::rows::{DENIED, Fate, Limit, NEW_KEYS, PORT, PORTS_AHEAD, Row, Variant};
use crate::bench::traffic;

const CONFIG: &str = "/run/limiter.toml";
const DENY_LIST: &str = "/run/deny.txt";

pub struct Limiter {
    pub agent: Agent,
    side_process: Option<Process>,
    _redis: Option<Redis>,
    fate: Fate,
    rig: Rig,
    baseline: Rig,
    _baseline_attachments: Vec<Attachment>,
}

impl Limiter {
    pub fn new(binary: &Path, row: &Row) -> Result<Self> {
        let (rig, baseline) = (Rig::discarding(row)?, Rig::discarding(row)?);
        let attach = |iface| attach_baseline(row, &baseline.server, iface);
        let attachments = baseline.interfaces().into_iter().map(attach).collect::<Result<_>>()?;

        let sandbox = Sandbox::new(binary, &rig.server)?;
        let ifaces = rig.interfaces().join(",");
        let args = format!("--iface {ifaces} --mode {} {}", row.mode, policy(row, &sandbox)?);
        let redis =
            (row.variant == Variant::Redis).then(|| Redis::start(&rig.server, "")).transpose()?;
        let agent = Agent::start_in(&sandbox, &args)?;
        let top = (row.variant == Variant::Top).then(|| Process::spawn(sandbox.command("top")));
        Ok(Self {
            agent,
            side_process: top.transpose()?,
            _redis: redis,
            fate: row.fate,
            rig,
            baseline,
            _baseline_attachments: attachments,
        })
    }

    /// Fails if the row is about a full table, and the earlier sources have not filled it.
    pub fn ensure_table_as_meant(&self, row: &Row) -> Result<()> {
        if row.variant == Variant::FullTable {
            let keys = self.agent.metric("limiter_keys")?;
            let most = self.agent.metric("limiter_keys_max")?;
            // A table that evicts does so in batches, and stays a little short of full.
            ensure!(keys >= most - most / 100, "the table holds only {keys} keys of {most}");
        }
        Ok(())
    }

    pub fn ensure_side_process_lasted(&mut self) -> Result<()> {
        if let Some(process) = &mut self.side_process {
            ensure!(process.is_running()?, "the side command ended: {}", process.stderr()?);
        }
        Ok(())
    }
}

/// Returns the flags for the row's rules and lists, and writes the files that they name.
fn policy(row: &Row, sandbox: &Sandbox) -> Result<String> {
    let Limit { rate, burst } = row.limit;
    let flags = format!("--port {PORT} --rate {rate} --burst {burst}");
    let rule = |port| format!("[[rule]]\nport = {port}\nrate = '{rate}'\nburst = {burst}\n");
    let rules = |ports: Range<u16>| ports.map(rule).collect::<String>();
    let behind = |others: &str| -> Result<String> {
        fs::write(sandbox.host_path(CONFIG), format!("{others}{}name = 'default'\n", rule(PORT)))?;
        Ok(format!("--config {CONFIG}"))
    };
    Ok(match row.variant {
        Variant::Plain | Variant::SecondCpu { .. } | Variant::Top => flags,
        Variant::FullTable => format!("{flags} --max-keys 262144"),
        Variant::MaxKeys(keys) => format!("{flags} --max-keys {keys}"),
        Variant::NewKeyRate => format!("{flags} --new-key-rate {}", NEW_KEYS.rate),
        Variant::Redis => format!("{flags} --cluster --redis redis://127.0.0.1"),
        Variant::SixtyFourRules => behind(&rules(PORT - 63..PORT))?,
        Variant::BesideRequests => {
            behind("[[rule]]\nport = 80\nrate = 1\nunit = 'requests'\naction = 'respond'\n")?
        }
        Variant::DenyList => {
            fs::write(sandbox.host_path(DENY_LIST), traffic::deny_list(row.family, DENIED))?;
            format!("{} --deny @{DENY_LIST}", behind(&rules(PORTS_AHEAD))?)
        }
    })
}

/// Puts a program that only returns the row's verdict at the agent's hook.
fn attach_baseline(row: &Row, server: &Namespace, iface: &str) -> Result<Attachment> {
    match (row.mode, row.fate) {
        (Mode::Tc, Fate::Refused) => xdp::drop_all_at_tcx(server, iface),
        (mode, Fate::Refused) => Program::drop_all()?.attach(server, iface, mode),
        (mode, _) => Program::pass_all()?.attach(server, iface, mode),
    }
}

impl Subject for Limiter {
    fn name(&self) -> &'static str {
        "limiter"
    }

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn baseline(&self) -> &Rig {
        &self.baseline
    }

    fn tally(&self) -> Result<Tally> {
        let refused = self.agent.packets("default", "dropped")?;
        let passed = self.agent.packets("default", "passed")?;
        let let_through = match self.fate {
            Fate::Refused | Fate::Admitted => passed,
            Fate::Ignored => self.agent.metric("limiter_seen_packets_total")? - passed - refused,
        };
        Ok(Tally { refused, let_through })
    }
}
