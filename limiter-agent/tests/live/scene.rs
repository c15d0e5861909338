//! What most tests start from: a client, and an agent in front of a UDP server.

use anyhow::{Context, Result};
use aya::programs::{SchedClassifier, TcAttachType};
use limiter_testbed::xdp::{self, Mode};
use limiter_testbed::{Agent, Family, Namespace, Pair, Sandbox, UdpSink, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_limiter-agent");
pub const PORT: u16 = 8080;
pub const CONFIG: &str = "/run/limiter.toml";
/// A whole command line, for tests that start the agent themselves.
pub const TEN_AN_HOUR: &str = "--iface server0 --port 8080 --rate 10/hour";

pub struct Scene {
    pub pair: Pair,
    pub agent: Agent,
    pub sink: UdpSink,
}

impl Scene {
    /// `flags` give the rate and anything else; the interface and [`PORT`] are supplied.
    pub fn new(mode: Mode, flags: &str) -> Result<Self> {
        Self::on(Pair::new()?, mode, flags)
    }

    pub fn on(pair: Pair, mode: Mode, flags: &str) -> Result<Self> {
        let sink = UdpSink::bind(&pair.server, PORT)?;
        let args = format!("--iface server0 --mode {mode} --port {PORT} {flags}");
        let agent = Agent::start(BINARY, &pair.server, &args)?;
        Ok(Self { pair, agent, sink })
    }

    /// With `config` at [`CONFIG`], and other files at their paths under `/run`.
    pub fn configured(config: &str, files: &[(&str, &str)]) -> Result<Self> {
        let pair = Pair::new()?;
        let sandbox = Sandbox::new(BINARY, &pair.server)?;
        for (path, contents) in files.iter().chain([&(CONFIG, config)]) {
            std::fs::write(sandbox.host_path(path), contents)?;
        }
        let agent = Agent::start_in(&sandbox, &format!("--iface server0 --config {CONFIG}"))?;
        Ok(Self { sink: UdpSink::bind(&pair.server, PORT)?, pair, agent })
    }

    pub fn send(&self, family: Family, client: u8, count: u64) -> Result<()> {
        self.pair.send_udp(family, client, PORT, count)
    }

    /// Asserts the agent's totals, and that the server got just the datagrams that passed.
    pub fn assert_totals(&mut self, passed: u64, dropped: u64) -> Result<()> {
        assert_eq!(verdicts(&self.agent, passed + dropped)?, (passed, dropped));
        assert_eq!(self.sink.wait_for(passed)?, passed, "datagrams at the server");
        Ok(())
    }
}

/// Waits until the rule has judged `expected` packets, and returns those passed and those dropped.
pub fn verdicts(agent: &Agent, expected: u64) -> Result<(u64, u64)> {
    let mut counts = (0, 0);
    let judged = wait_until(&format!("{expected} verdicts"), || {
        counts = (agent.packets("default", "passed")?, agent.packets("default", "dropped")?);
        Ok(counts.0 + counts.1 >= expected)
    });
    judged.with_context(|| format!("passed and dropped: {counts:?}"))?;
    Ok(counts)
}

/// The mode of each program on `iface`, as the kernel reports them: XDP first, then TCX.
pub fn attached(namespace: &Namespace, iface: &str) -> Result<Vec<Mode>> {
    let (_, tcx) =
        namespace.run(|| Ok(SchedClassifier::query_tcx(iface, TcAttachType::Ingress)?))?;
    let xdp = xdp::attached(namespace, iface)?.map(|found| found.mode);
    Ok(xdp.into_iter().chain(tcx.iter().map(|_| Mode::Tc)).collect())
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// Runs a command against the agent, and returns its JSON.
pub fn report(agent: &Agent, command: &str) -> Result<serde_json::Value> {
    agent.report(command)
}

/// Runs a command that must exit with `status`, and returns its message.
pub fn failure(sandbox: &Sandbox, command: &str, status: i32) -> Result<String> {
    let outcome = sandbox.run(command)?;
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(status), ""), "{}", outcome.stderr);
    Ok(outcome.stderr)
}
