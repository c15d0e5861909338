//! Only a packet that arrives later counts as delayed.

use std::io::{Read, Write};
use std::net::{Ipv6Addr, TcpListener, TcpStream};
use std::thread;

use anyhow::Result;
use limiter_testbed::Family::{V4, V6};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, PATIENCE, Pair, Signal, wait_until};

use crate::common::PORT;
use crate::delay::LEAKY;
use crate::scene::Scene;

in_every_mode!(a_packet_with_no_agent_to_hold_it_counts_as_passed);

const SEGMENT: usize = 1440;
/// Just over 65 KiB, which even single pages can hold in one frame.
const SEGMENTS: u64 = 47;

/// Waits for `total` verdicts, and returns those passed, delayed and dropped.
fn counts(agent: &Agent, total: u64) -> Result<[u64; 3]> {
    let count = |verdict| agent.packets("default", verdict);
    let read = || Ok([count("passed")?, count("delayed")?, count("dropped")?]);
    wait_until(&format!("{total} verdicts"), || Ok(read()?.iter().sum::<u64>() >= total))?;
    read()
}

fn failures(agent: &Agent, cause: &str) -> Result<u64> {
    agent.metric(&format!(r#"limiter_failures_total{{cause="{cause}"}}"#))
}

/// Both ends of a connection whose next write leaves as one BIG TCP frame, and is not sent again.
fn big_tcp_connection(Pair { client, server, link }: &Pair) -> Result<[TcpStream; 2]> {
    client.ip(&format!(
        "link set client0 gso_max_size 185000
         route add {} dev client0 initcwnd 200 rto_min 100s congctl reno",
        link.server_ip(V6)
    ))?;
    for (key, value) in [
        ("timestamps", "0"),
        ("early_retrans", "0"),
        ("slow_start_after_idle", "0"),
        ("min_tso_segs", "100"),
        ("wmem", "4096 4000000 4000000"),
    ] {
        client.sysctl(&format!("net/ipv4/tcp_{key}"), value)?;
    }
    server.sysctl("net/ipv4/tcp_rmem", "4096 4000000 4000000")?;
    let listener = server.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
    let mut stream = client.connect(link.client_ip(V6, 0), link.server(V6, PORT))?;
    let mut accepted = listener.accept()?.0;
    accepted.set_read_timeout(Some(PATIENCE))?;

    // A frame is at most half the receiver's window, which opens only as data arrives.
    let mut upload = vec![0; 1000 * SEGMENT];
    thread::scope(|scope| {
        scope.spawn(|| stream.write_all(&vec![0; 1000 * SEGMENT]).unwrap());
        accepted.read_exact(&mut upload)
    })?;
    Ok([stream, accepted])
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_merged_frame_too_long_to_hold_counts_as_dropped() -> Result<()> {
    let pair = Pair::new()?;
    let [mut stream, _accepted] = big_tcp_connection(&pair)?;
    let mut scene = Scene::on(pair, Mode::Tc, &format!("{LEAKY} --rate 1/hour --burst 1000"))?;
    // Whatever follows the first of these must wait.
    scene.send(V6, 0, 4)?;
    assert_eq!(counts(&scene.agent, 4)?, [1, 3, 0]);

    stream.write_all(&vec![0; SEGMENTS as usize * SEGMENT])?;
    let counts = counts(&scene.agent, 4 + SEGMENTS)?;
    assert_eq!(failures(&scene.agent, "queue_full")?, SEGMENTS, "the frame was not one");
    assert_eq!((counts, scene.sink.count()?), ([1, 3, SEGMENTS], 1));
    scene.agent.stop(Signal::SIGTERM)?.success()?;
    assert_eq!(scene.sink.wait_for(4)?, 4);
    Ok(())
}

/// The kernel program takes the loss of the TAP device for the agent's death.
fn a_packet_with_no_agent_to_hold_it_counts_as_passed(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, &format!("{LEAKY} --rate 10/hour"))?;
    scene.pair.server.ip("link delete limiter0")?;
    scene.send(V4, 0, 15)?;
    assert_eq!((scene.sink.wait_for(10)?, counts(&scene.agent, 15)?), (10, [10, 0, 5]));
    assert_eq!(failures(&scene.agent, "not_held")?, 9);
    Ok(())
}
