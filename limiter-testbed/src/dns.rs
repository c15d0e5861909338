//! A real DNS server in a namespace, and `dig`.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};

use crate::{Namespace, Process, wait_until};

const ADDRESS: &str = "192.0.2.53";

pub struct DnsServer {
    _process: Process,
}

impl DnsServer {
    /// It knows `example.test`, and asks nobody else.
    pub fn start(namespace: &Namespace) -> Result<Self> {
        let mut command = namespace.command("dnsmasq");
        command.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]);
        command.arg(format!("--address=/example.test/{ADDRESS}"));
        let mut process = Process::spawn(command).context("cannot start dnsmasq")?;
        wait_until("dnsmasq to listen", || {
            ensure!(process.is_running()?, "dnsmasq ended: {}", process.stderr()?);
            Ok(process.stderr()?.contains("started"))
        })?;
        Ok(Self { _process: process })
    }

    /// Whether one try of `dig`, with its `options`, gets the answer.
    pub fn answers(
        client: &Namespace,
        from: IpAddr,
        server: IpAddr,
        options: &str,
    ) -> Result<bool> {
        let mut command = client.command("dig");
        let args = format!("-r -b {from} @{server} example.test +short +tries=1 {options}");
        command.args(args.split_whitespace());
        Ok(Process::spawn(command)?.wait()?.stdout.lines().any(|line| line == ADDRESS))
    }
}
