//! `replay`, through the real binary.

#[path = "../common/mod.rs"]
mod common;

mod files;
mod forms;
#[path = "../traces/recorded.rs"]
mod recorded;
mod results;
mod suggest;
mod tools;

use std::{
    io::{Seek, Write},
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use limiter_testbed::{Outcome, Process, frames};
use serde_json::Value;

use crate::common::BINARY;

const NOW_MS: u64 = 1_800_000_000_000;
const ONE_A_SECOND: &str = "--port 80 --rate 1";

/// To port 80, from the address `client` above 10.0.0.0.
fn datagram(client: u32, size: usize) -> Vec<u8> {
    let from = SocketAddr::from((Ipv4Addr::from(0x0a00_0000 + client), 4000));
    frames::udp(from, ([192, 0, 2, 1], 80).into(), &vec![0; size])
}

fn at(milliseconds: &[u64], packet: &[u8]) -> Vec<(u64, Vec<u8>)> {
    milliseconds.iter().map(|time| (NOW_MS + time, packet.to_vec())).collect()
}

/// Gives the capture on standard input.
fn replay(capture: &[u8], flags: &str) -> Outcome {
    run("replay", capture, flags)
}

fn run(subcommand: &str, capture: &[u8], flags: &str) -> Outcome {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(capture).unwrap();
    input.rewind().unwrap();
    let mut command = Command::new(BINARY);
    command.args([subcommand, "-"]).args(flags.split_whitespace()).stdin(input);
    Process::spawn(command).unwrap().wait().unwrap()
}

/// The verdicts in order, with spaces between.
fn verdicts(capture: &[u8], flags: &str) -> String {
    let output = replay(capture, &format!("--verdicts {flags}")).success().unwrap();
    let words =
        output.lines().zip(1..).map(|(line, number)| line.strip_prefix(&format!("{number} ")));
    words.collect::<Option<Vec<_>>>().expect("lines are numbered from 1").join(" ")
}

fn report(capture: &[u8], flags: &str) -> Value {
    serde_json::from_str(&replay(capture, &format!("--json {flags}")).success().unwrap()).unwrap()
}

#[track_caller]
fn assert_warns(report: &Value, phrase: &str) {
    assert!(report["warnings"].to_string().contains(phrase), "{}", report["warnings"]);
}
