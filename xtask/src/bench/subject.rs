//! The things that are measured, each behind a veth of its own.

use std::fs;
use std::net::{Ipv6Addr, UdpSocket};
use std::path::Path;

use anyhow::{Result, ensure};
use limiter_testbed::xdp::{Attachment, Mode, Program};
use limiter_testbed::{Agent, Link, PacketSender, Pair, Process, Redis, Sandbox};

use super::rows::{CONFIG, Fate, PORT, Row};

/// A limiter's own account of the packets that it has met.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    pub refused: u64,
    pub let_through: u64,
}

/// A link to send on, and a server behind it.
pub struct Rig {
    pub pair: Pair,
    pub sender: PacketSender,
    /// On a second link, since one veth receives on one CPU at a time.
    pub second_sender: Option<PacketSender>,
    /// Without a listener, each admitted packet would also cost an ICMP error.
    _listener: UdpSocket,
}

impl Rig {
    pub fn new(row: &Row) -> Result<Self> {
        let pair = Pair::new()?;
        let sender = PacketSender::open(&pair.client, &pair.link.client_iface)?;
        let listener = pair.server.run(|| Ok(UdpSocket::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
        let second_link =
            row.second_cpu.map(|_| Link::connect(&pair.client, &pair.server, 1)).transpose()?;
        let second_sender = second_link
            .map(|link| PacketSender::open(&pair.client, &link.client_iface))
            .transpose()?;
        Ok(Self { pair, sender, second_sender, _listener: listener })
    }

    pub fn interfaces(&self) -> &'static [&'static str] {
        if self.second_sender.is_some() { &["server0", "server1"] } else { &["server0"] }
    }
}

/// A limiter, and a baseline that gives every packet the same fate at the same hook for nothing.
pub trait Subject: Sync {
    fn name(&self) -> &'static str;
    fn rig(&self) -> &Rig;
    fn baseline(&self) -> &Rig;
    fn tally(&self) -> Result<Tally>;
}

/// The real agent, in native mode.
pub struct Limiter {
    pub agent: Agent,
    pub baseline_program: Program,
    side_process: Option<Process>,
    _redis: Option<Redis>,
    fate: Fate,
    rig: Rig,
    baseline: Rig,
    _baseline_attachments: Vec<Attachment>,
}

impl Limiter {
    pub fn new(binary: &Path, row: &Row) -> Result<Self> {
        let (rig, baseline) = (Rig::new(row)?, Rig::new(row)?);
        let iface = rig.interfaces().join(",");
        let baseline_program =
            if row.fate == Fate::Refused { Program::drop_all()? } else { Program::pass_all()? };
        let attach =
            |iface: &&str| baseline_program.attach(&baseline.pair.server, iface, Mode::Native);
        let attachments = baseline.interfaces().iter().map(attach).collect::<Result<_>>()?;

        let sandbox = Sandbox::new(binary, &rig.pair.server)?;
        for (path, contents) in row.files {
            fs::write(sandbox.host_path(path), contents())?;
        }
        let rule = if row.files.iter().any(|(path, _)| *path == CONFIG) {
            format!("--config {CONFIG}")
        } else {
            format!("--port {PORT} --rate {} --burst {}", row.limit.rate, row.limit.burst)
        };
        let args = format!("--iface {iface} --mode native {rule} {}", row.agent_args);
        let redis = row.needs_redis.then(|| Redis::start(&rig.pair.server, "")).transpose()?;
        let agent = Agent::start_in(&sandbox, &args)?;
        let side_process = row.side_command.map(|args| Process::spawn(sandbox.command(args)));
        Ok(Self {
            agent,
            baseline_program,
            side_process: side_process.transpose()?,
            _redis: redis,
            fate: row.fate,
            rig,
            baseline,
            _baseline_attachments: attachments,
        })
    }

    pub fn program(&self) -> Result<Program> {
        Program::on(&self.rig.pair.server, &self.rig.pair.link.server_iface)
    }

    pub fn ensure_side_process_lasted(&mut self) -> Result<()> {
        if let Some(process) = &mut self.side_process {
            ensure!(process.is_running()?, "the side command ended: {}", process.stderr()?);
        }
        Ok(())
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
