//! The job of the README's first command, on real traffic, for a binary however it is started.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::wait::wait_at_most;
use crate::{Family::V4, Link, Namespace, Pair, Process, Signal, UdpSink};

/// Under emulation, loading the program takes this much longer.
const START_LIMIT: Duration = Duration::from_secs(300);

pub struct MainJob(Pair);

impl MainJob {
    pub const FLAGS: &str = "--iface s0 --port 8080 --rate 10";
    /// The same as a file.
    pub const CONFIG: &str = "iface = 's0'\n[[rule]]\nport = 8080\nrate = 10\n";

    pub fn new() -> Result<Self> {
        let (client, server) = (Namespace::new()?, Namespace::new()?);
        let link = Link::named(&client, "c0", &server, "s0", 0)?;
        Ok(Self(Pair { client, server, link }))
    }

    /// The agent must run in this.
    pub fn server(&self) -> &Namespace {
        &self.0.server
    }

    /// Starts `agent`, checks that it limits an abuser and spares a polite client, and stops it. Returns what
    /// happened, in words.
    pub fn run(&self, agent: Command) -> Result<String> {
        let mut agent = Process::spawn(agent)?;
        let said = self.watch(&mut agent).with_context(|| agent.stderr().unwrap_or_default())?;
        agent.signal(Signal::SIGTERM)?;
        agent.wait()?.success()?;
        Ok(said)
    }

    fn watch(&self, agent: &mut Process) -> Result<String> {
        wait_at_most(START_LIMIT, "the agent to be ready", || {
            ensure!(agent.is_running()?, "the agent ended before it was ready");
            Ok(agent.stderr()?.split(|c: char| !c.is_alphabetic()).any(|word| word == "ready"))
        })?;
        let (pair, mut sink) = (&self.0, UdpSink::bind(&self.0.server, 8080)?);
        let started = Instant::now();
        pair.send_udp(V4, 0, 8080, 1000)?;
        pair.send_udp(V4, 2, 8080, 7)?;
        sink.wait_for(17)?;
        let (abuser, polite) = (
            sink.count_from(pair.link.client_ip(V4, 0))?,
            sink.count_from(pair.link.client_ip(V4, 2))?,
        );
        let most = 10 + (10.0 * started.elapsed().as_secs_f64()).ceil() as u64;
        let said = format!(
            "{abuser} of an abuser's 1000 packets arrived, and {polite} of a polite client's 7"
        );
        ensure!((10..=most.min(500)).contains(&abuser) && polite == 7, "{said}");
        Ok(said)
    }
}
