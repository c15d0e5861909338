//! The cap is exact, under haste and under floods.

use std::{
    io::Read,
    net::{Ipv4Addr, Shutdown, SocketAddr},
    sync::Barrier,
    thread,
};

use anyhow::{Result, ensure};
use limiter_testbed::{Connection, Family, PATIENCE, cpus, frames, wait_until, xdp::Mode};

use crate::scene::{CAP, Home, RULE, Stage, abort, held_by};

/// An emulated guest is some thirty times slower.
fn scaled(count: usize) -> usize {
    if std::env::var_os("LIMITER_VM").is_some() { count / 10 } else { count }
}

in_every_mode!(each_family_is_capped_at_each_home);

fn each_family_is_capped_at_each_home(mode: Mode) -> Result<()> {
    for home in [Home::Host, Home::Container] {
        let mut stage = Stage::new(home, Family::V4, mode)?;
        let _agent = stage.start(RULE)?;
        for family in Family::BOTH {
            stage.family = family;
            let mut held = stage.fill(0, CAP)?;
            abort(held.remove(0).server)?;
            stage.wait_until_held(CAP - 1)?;
            held.extend(stage.fill(0, 1)?);
            held.into_iter().try_for_each(|connection| abort(connection.server))?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn two_cpus_at_once_get_exactly_the_cap_between_them() -> Result<()> {
    const CAP: usize = 50;
    let cpus = cpus::available()?;
    ensure!(cpus.len() >= 2, "this takes two CPUs");
    // A native veth has one queue, whose frames take turns.
    let stage = Stage::on_the_host(Mode::Generic)?;
    let _agent = stage.start(&format!("max_open = {CAP}\naction = 'reject'"))?;
    for round in 0..scaled(40) {
        let barrier = Barrier::new(2);
        let race = |cpu| {
            let sockets = (0..CAP).map(|_| stage.host.pair.client.tcp_socket(stage.client(0)));
            let sockets: Vec<_> = sockets.collect::<Result<_>>()?;
            cpus::pin(cpu)?;
            barrier.wait();
            let server = stage.server().into();
            let connected =
                sockets.into_iter().filter(|it| it.connect_timeout(&server, PATIENCE).is_ok());
            anyhow::Ok(Vec::from_iter(connected))
        };
        let [first, second] = thread::scope(|scope| {
            [cpus[0], cpus[1]]
                .map(|cpu| scope.spawn(move || race(cpu)))
                .map(|it| it.join().unwrap())
        });
        let clients = first?.into_iter().chain(second?);
        let held = clients.map(|client| stage.listener.accept(client.into()));
        let held: Vec<_> = held.collect::<Result<_>>()?;
        assert_eq!(held.len(), CAP, "in round {round}");
        held.into_iter().try_for_each(|connection| abort(connection.server))?;
        stage.wait_until_held(0)?;
        thread::sleep(std::time::Duration::from_millis(10));
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_source_with_one_slot_left_makes_ten_thousand_short_connections() -> Result<()> {
    // Here a segment is at its socket by the time that it is sent.
    let stage = Stage::on_the_host(Mode::Generic)?;
    let agent = stage.start("max_open = 50\naction = 'reject'")?;
    let _held = stage.open(0, 49)?;
    for _ in 0..scaled(10_000) {
        let Connection { mut client, server } = stage.open(0, 1)?.remove(0);
        abort(server)?;
        assert!(client.read(&mut [0]).is_err());
        client.shutdown(Shutdown::Both).ok();
    }
    assert_eq!(agent.packets("web", "rejected")?, 0);
    stage.fill(0, 1).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_largest_cap_holds_and_so_does_a_longer_list_from_before_the_start() -> Result<()> {
    const EARLIER: usize = 2500;
    limiter_testbed::raise_descriptor_limit()?;
    let stage = Stage::on_the_host(Mode::Generic)?;
    let mut held = stage.open(0, EARLIER)?;
    let agent = stage.start("max_open = 1024\naction = 'reject'")?;
    assert_eq!(held_by(&agent, stage.client(0))?, EARLIER as u64);
    stage.assert_full(0)?;
    held.drain(1000..).try_for_each(|connection| abort(connection.server))?;
    stage.wait_until_held(1000)?;
    stage.fill(0, 24).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_that_fills_the_table_frees_no_holder_and_hides_no_new_one() -> Result<()> {
    const FORGED: u32 = 10_000;
    let stage = Stage::on_the_host(Mode::Generic)?;
    let mut agent = stage.start_with(RULE, "--max-keys 16")?;
    let _held = stage.fill(0, CAP)?;
    // Nobody clears the table meanwhile.
    agent.signal(limiter_testbed::Signal::SIGSTOP)?;
    let forged = |number| SocketAddr::from((Ipv4Addr::from_bits(0xc612_0000 + number), 1000));
    stage
        .send(&Vec::from_iter((0..FORGED).map(|it| frames::tcp_syn(forged(it), stage.server()))))?;
    stage.assert_full(0)?;
    let _newer = stage.fill(2, CAP)?;
    agent.signal(limiter_testbed::Signal::SIGCONT)?;

    assert_eq!(agent.packets("web", "passed")?, u64::from(FORGED) + 2 * CAP as u64);
    let open = || agent.metric(r#"limiter_open_connections{rule="web"}"#);
    wait_until("the forged SYNs to be cleared away", || Ok(open()? == 2 * CAP as u64))?;
    assert_eq!(agent.metric(r#"limiter_failures_total{cause="not_counted"}"#)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_repeat_of_an_admitted_syn_passes_while_others_are_refused() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let agent = stage.start("max_open = 1")?;
    stage.host.pair.lose("input", "tcp dport 1-1023")?;
    let syn = |port| frames::tcp_syn(SocketAddr::new(stage.client(0), port), stage.server());
    stage.send(&[1, 2, 1, 2, 1].map(syn))?;
    assert_eq!([agent.packets("web", "passed")?, agent.packets("web", "dropped")?], [3, 2]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_segment_whose_header_is_split_cannot_complete_a_handshake_unseen() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let agent = stage.start("max_open = 1")?;
    let mut first = frames::tcp(SocketAddr::new(stage.client(0), 1), stage.server(), &[]);
    first.truncate(14 + 20 + 16);
    // The length, and "more fragments".
    (first[17], first[20]) = (20 + 16, 0x20);
    stage.send(&[first])?;
    assert_eq!(agent.packets("web", "dropped")?, 1);
    Ok(())
}
