//! Each mistake gets one message with the remedy and the right exit status, and changes nothing.

use std::net::TcpListener;

use anyhow::Result;
use limiter_testbed::xdp::{self, Mode, Program};
use limiter_testbed::{Link, Outcome, Pair, Process};

use crate::common::{BINARY, Host, assert_mentions};
use crate::scene::TEN_AN_HOUR;

const FAILED: i32 = 1;
const BAD_USAGE: i32 = 2;

in_modes!([native Native, generic Generic] someone_elses_program_is_never_replaced);

fn someone_elses_program_is_never_replaced(their_mode: Mode) -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    Link::connect(&pair.client, &pair.server, 1)?;
    let _theirs = Program::pass_all()?.attach(&pair.server, "server1", their_mode)?;
    let before = xdp::attached(&pair.server, "server1")?;
    assert_eq!(before.map(|found| found.mode), Some(their_mode));

    for our_mode in [Mode::Native, Mode::Generic] {
        // The free interface comes first, so a failure on the second has something to undo.
        let outcome = sandbox.run(&format!("{TEN_AN_HOUR} --iface server1 --mode {our_mode}"))?;
        assert_refused(&pair, &outcome, FAILED, &["server1", "XDP program"])?;
        assert_eq!(xdp::attached(&pair.server, "server1")?, before);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_root_it_suggests_sudo() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    assert_refused(&pair, &sandbox.run_unprivileged(TEN_AN_HOUR)?, FAILED, &["sudo"])
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_container_that_forbids_bpf_is_named_as_the_cause() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    // In a user namespace the agent has every capability, and the kernel still refuses it.
    let args = format!("--user --map-root-user {BINARY} {TEN_AN_HOUR}");
    let outcome = Process::spawn(sandbox.command_for("unshare", &args))?.wait()?;
    assert_refused(&pair, &outcome, FAILED, &["may not call bpf()", "seccomp"])
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unknown_interface_lists_the_known_ones() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    let outcome = sandbox.run("--iface nosuch0 --port 8080 --rate 10")?;
    assert_refused(&pair, &outcome, BAD_USAGE, &["nosuch0", "lo", "server0"])
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_nonsense_value_is_bad_usage_and_its_flag_is_named() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    for (flags, phrases) in [
        ("--port 8080 --rate fast", ["rate", "fast"]),
        ("--port 8080 --rate 0", ["rate", "0"]),
        ("--port 8080 --rate 10/fortnight", ["rate", "fortnight"]),
        ("--port 70000 --rate 10", ["port", "70000"]),
        ("--port 8080 --rate 10 --burst 0", ["burst", "above zero"]),
        ("--port 8080 --rate 10 --proto sctp", ["proto", "sctp"]),
        ("--port 8080 --rate 10 --ipv4-prefix 33", ["prefix", "33"]),
        ("--port 8080 --rate 10 --ipv6-prefix 129", ["prefix", "129"]),
        ("--port 8080 --rate 10 --mode turbo", ["mode", "turbo"]),
    ] {
        let outcome = sandbox.run(&format!("--iface server0 {flags}"))?;
        assert_refused(&pair, &outcome, BAD_USAGE, &phrases)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_explicit_metrics_port_that_is_taken_is_an_error() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    // Naming the default address makes it explicit too.
    for address in ["127.0.0.1:9000", "127.0.0.1:9747"] {
        let _holder = pair.server.run(|| Ok(TcpListener::bind(address)?))?;
        let outcome = sandbox.run(&format!("{TEN_AN_HOUR} --metrics {address}"))?;
        assert_refused(&pair, &outcome, FAILED, &[address, "--metrics"])?;
    }
    Ok(())
}

fn assert_refused(pair: &Pair, outcome: &Outcome, status: i32, phrases: &[&str]) -> Result<()> {
    assert_eq!(outcome.status.code(), Some(status), "{outcome:?}");
    assert_mentions(&outcome.stderr, phrases);
    assert_eq!(outcome.stdout, "");
    assert_eq!(xdp::attached(&pair.server, "server0")?, None);
    Ok(())
}
