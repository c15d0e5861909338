//! Rules from a file, on real traffic.

use std::{
    io::{self, Write},
    net::{Ipv4Addr, TcpListener},
    thread,
};

use anyhow::Result;
use limiter_testbed::{Family::V4, PacketSender, frames, xdp::Mode};

use crate::common::{PORT, assert_mentions};
use crate::scene::{Scene, verdicts};

in_every_mode!(an_upload_loses_nothing_under_a_limit_on_connections);

fn an_upload_loses_nothing_under_a_limit_on_connections(mode: Mode) -> Result<()> {
    const SIZE: usize = 10_000_000;
    let Scene { pair, agent, .. } = Scene::new(mode, "--rate 1/hour --unit connections")?;
    let server = pair.link.server(V4, PORT);
    let listener = pair.server.run(|| Ok(TcpListener::bind(server)?))?;
    let receiver = thread::spawn(move || io::copy(&mut listener.accept()?.0, &mut io::sink()));
    pair.client.connect(pair.link.client_ip(V4, 0), server)?.write_all(&vec![7; SIZE])?;
    assert_eq!(receiver.join().unwrap()?, SIZE as u64);
    assert_eq!(verdicts(&agent, 1)?, (1, 0));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn lists_from_files_decide_before_rules() -> Result<()> {
    let config = "allow = '10.0.1.1'\ndeny = '@deny.txt'\n[[rule]]\nname = 'default'\nport = 8080\nrate = '2/hour'";
    let mut scene = Scene::configured(config, &[("/run/deny.txt", "10.0.1.0/24 ; both\r\n")])?;
    (0..3).try_for_each(|client| scene.send(V4, client, 5))?;
    assert_eq!(verdicts(&scene.agent, 5)?, (2, 3));
    assert_eq!(scene.sink.wait_for(7)?, 7);
    for list in ["allow", "deny"] {
        assert_eq!(
            scene.agent.metric(&format!("limiter_list_packets_total{{list=\"{list}\"}}"))?,
            5
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn counting_packets_where_tcp_listens_gets_a_warning() -> Result<()> {
    let pair = limiter_testbed::Pair::new()?;
    let _listener = pair.server.run(|| Ok(TcpListener::bind(pair.link.server(V4, PORT))?))?;
    let Scene { agent, pair: _pair, .. } = Scene::on(pair, Mode::Native, "--rate 10")?;
    let checked = agent.sandbox().run("check --port 8080 --rate 10")?.success()?;
    for text in [agent.log()?, checked] {
        assert_mentions(&text, &["TCP listens on port 8080", "connections"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_of_sources_frees_no_abuser_and_shows_as_pressure() -> Result<()> {
    const STRANGERS: u32 = 40_960;
    let mut scene = Scene::new(Mode::Native, "--rate 5/hour --max-keys 4096")?;
    let (abuser, server) = (scene.pair.link.client_ip(V4, 0), scene.pair.link.server(V4, PORT));
    let flood = (0..STRANGERS).flat_map(|number| {
        let stranger = Ipv4Addr::from_bits(11 << 24 | number).into();
        [Some(stranger), (number % 16 == 0).then_some(abuser)]
    });
    let flood: Vec<_> =
        flood.flatten().map(|source| frames::udp((source, 9).into(), server, b"")).collect();
    let memory = scene.agent.kernel_bytes()?;
    PacketSender::open(&scene.pair.client, "client0")?.send(&flood)?;

    scene.assert_totals(u64::from(STRANGERS) + 5, u64::from(STRANGERS) / 16 - 5)?;
    assert_eq!(scene.agent.metric("limiter_keys")?, 4096);
    assert!(scene.agent.metric("limiter_failures_total{cause=\"table_full\"}")? > 30_000);
    scene.agent.wait_for_log("is full")?;
    assert_eq!(scene.agent.log()?.matches("is full").count(), 1);
    assert_eq!(scene.agent.kernel_bytes()?, memory);
    Ok(())
}
