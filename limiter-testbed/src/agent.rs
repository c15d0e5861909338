//! A running `limiter-agent`, seen from outside as an operator sees it.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::wait::wait_at_most;
use crate::{Namespace, Outcome, Process, Sandbox, Signal, wait_until};

/// Under emulation on a busy host, the verifier takes half a minute over each program.
const START_LIMIT: Duration = Duration::from_secs(300);

/// An agent that has said that it is ready. Dropping it kills it.
pub struct Agent {
    process: Process,
    sandbox: Sandbox,
    metrics_address: SocketAddr,
    time_to_ready: Duration,
}

impl Agent {
    /// Where an agent serves metrics unless it is told otherwise.
    pub const DEFAULT_METRICS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9747);

    /// Starts `binary` in a new [`Sandbox`]. `args` is split at whitespace.
    pub fn start(binary: impl AsRef<Path>, namespace: &Namespace, args: &str) -> Result<Self> {
        Self::start_in(&Sandbox::new(binary, namespace)?, args)
    }

    /// Starts an agent where files have been prepared, or where another has run.
    pub fn start_in(sandbox: &Sandbox, args: &str) -> Result<Self> {
        let started = Instant::now();
        let mut process = Process::spawn(sandbox.command(args))?;
        let ready = wait_at_most(START_LIMIT, "the agent to be ready", || {
            ensure!(process.is_running()?, "the agent ended before it was ready");
            // The whole word, since a warning may well say "already".
            Ok(process.stderr()?.split(|c: char| !c.is_alphabetic()).any(|word| word == "ready"))
        });
        let time_to_ready = started.elapsed();
        ready.context(format!("limiter-agent {args}\n{}", process.stderr()?))?;

        let given = args.split_whitespace().skip_while(|&arg| arg != "--metrics").nth(1);
        let given = given.and_then(|address| address.parse().ok());
        let metrics_address = given.unwrap_or(Self::DEFAULT_METRICS);
        Ok(Self { process, sandbox: sandbox.clone(), metrics_address, time_to_ready })
    }

    /// For a `command` that sends the agent's log elsewhere. It is ready once it answers.
    pub fn start_unheard(sandbox: &Sandbox, command: Command) -> Result<Self> {
        let (started, process) = (Instant::now(), Process::spawn(command)?);
        wait_until("the agent to answer", || Ok(sandbox.run("status")?.status.success()))?;
        let (metrics_address, time_to_ready) = (Self::DEFAULT_METRICS, started.elapsed());
        Ok(Self { process, sandbox: sandbox.clone(), metrics_address, time_to_ready })
    }

    /// For running further commands, or a later agent, with the same files.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn time_to_ready(&self) -> Duration {
        self.time_to_ready
    }

    /// What it has logged so far.
    pub fn log(&self) -> Result<String> {
        self.process.stderr()
    }

    pub fn wait_for_log(&self, text: &str) -> Result<()> {
        let found = wait_until(&format!("{text:?} in the log"), || Ok(self.log()?.contains(text)));
        found.context(self.log()?)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    pub fn is_frozen(&self) -> bool {
        self.process.is_frozen()
    }

    /// Sends `signal` and waits for the agent to end.
    pub fn stop(mut self, signal: Signal) -> Result<Outcome> {
        self.signal(signal)?;
        self.process.wait()
    }

    /// Runs a command against the agent, and returns its JSON.
    pub fn report(&self, command: &str) -> Result<serde_json::Value> {
        self.sandbox.report(command)
    }

    /// Fetches `path` from the metrics port, and returns the status and the body.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        let address = self.metrics_address;
        let mut stream = self.sandbox.namespace().connect(address.ip(), address)?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").context("not an HTTP response")?;
        let status = head.split(' ').nth(1).context("no HTTP status")?.parse()?;
        Ok((status, body.to_owned()))
    }

    /// The status of `/healthz`.
    pub fn health(&self) -> Result<u16> {
        Ok(self.get("/healthz")?.0)
    }

    /// The text of `/metrics`.
    pub fn metrics(&self) -> Result<String> {
        let (status, body) = self.get("/metrics")?;
        ensure!(status == 200, "/metrics answered {status}: {body}");
        Ok(body)
    }

    /// The value of a series, written as in `/metrics`. A missing series is an error, not zero.
    pub fn metric(&self, series: &str) -> Result<u64> {
        let metrics = self.metrics()?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("no {series} in:\n{metrics}"))?.parse()?)
    }

    /// How many verdicts the rules have given in all.
    pub fn judged(&self) -> Result<u64> {
        let page = self.metrics()?;
        let series = page.lines().filter(|line| line.starts_with("limiter_packets_total"));
        series
            .filter_map(|line| line.rsplit(' ').next())
            .map(|count| Ok(count.parse::<u64>()?))
            .sum()
    }

    /// How many packets `rule` has given `verdict`.
    pub fn packets(&self, rule: &str, verdict: &str) -> Result<u64> {
        self.metric(&format!(r#"limiter_packets_total{{rule="{rule}",verdict="{verdict}"}}"#))
    }
}
