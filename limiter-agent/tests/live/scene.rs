//! What most tests start from: a client, and an agent in front of a UDP server.

use anyhow::{Context, Result};
use aya::programs::{SchedClassifier, TcAttachType};
use limiter_testbed::xdp::{self, Mode};
use limiter_testbed::{Agent, Family, Namespace, Pair, UdpSink, wait_until};

use crate::common::{Host, PORT};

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
        let host = Host::on(pair)?.in_mode(mode);
        Ok(Self { agent: host.start(&format!("--port {PORT} {flags}"))?, pair: host.pair, sink })
    }

    /// With `config` as its file, and other files at their paths under `/run`.
    pub fn configured(config: &str, files: &[(&str, &str)]) -> Result<Self> {
        let host = Host::new()?;
        files.iter().try_for_each(|(path, contents)| host.sandbox.write(path, contents))?;
        let agent = host.start_configured_with(config, "--iface server0")?;
        Ok(Self { sink: UdpSink::bind(&host.pair.server, PORT)?, pair: host.pair, agent })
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
