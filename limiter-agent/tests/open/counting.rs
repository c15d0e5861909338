//! When a connection counts. Only the server's socket decides that, whatever the client sends.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use limiter_testbed::{Connection, frames, wait_until};
use socket2::SockRef;

use crate::scene::{CAP, RULE, Stage, abort, held_by};

at_each_home!(
    a_source_gets_its_cap_and_another_gets_its_own,
    a_slot_frees_when_the_server_closes_although_the_client_stays,
    a_slot_stays_taken_when_the_client_closes_until_the_server_does,
    a_reset_from_either_side_frees_a_slot,
    resets_and_fins_from_outside_the_window_free_nothing,
    a_reset_or_a_fin_that_is_out_of_order_frees_nothing,
    a_slot_frees_when_the_server_times_out_in_silence,
    half_open_connections_count_until_they_expire,
    idle_connections_from_before_the_start_count_and_are_not_harmed,
    connections_that_were_never_judged_count_once_they_speak,
    short_connections_in_a_row_are_never_refused,
    handshakes_that_finish_late_through_the_kernels_cookies_stay_within_the_cap,
);

fn a_source_gets_its_cap_and_another_gets_its_own(stage: Stage) -> Result<()> {
    let agent = stage.start(RULE)?;
    let (first, second) = (stage.fill(0, CAP)?, stage.fill(2, CAP)?);
    first.iter().chain(&second).try_for_each(|connection| connection.exchange(100))?;
    assert_eq!([agent.packets("web", "passed")?, agent.packets("web", "rejected")?], [8, 2]);
    Ok(())
}

fn a_slot_frees_when_the_server_closes_although_the_client_stays(stage: Stage) -> Result<()> {
    let _agent = stage.start(RULE)?;
    let mut held = stage.fill(0, CAP)?;
    let Connection { client: _stays, server } = held.remove(1);
    drop(server);
    stage.wait_until_held(CAP - 1)?;
    stage.fill(0, 1).map(drop)
}

fn a_slot_stays_taken_when_the_client_closes_until_the_server_does(stage: Stage) -> Result<()> {
    let _agent = stage.start(RULE)?;
    let mut held = stage.fill(0, CAP)?;
    let Connection { client, server } = held.remove(0);
    drop(client);
    stage.wait_for_sockets("close-wait", 1)?;
    stage.assert_full(0)?;
    drop(server);
    stage.wait_until_held(CAP - 1)?;
    stage.fill(0, 1).map(drop)
}

fn a_reset_from_either_side_frees_a_slot(stage: Stage) -> Result<()> {
    let _agent = stage.start(RULE)?;
    let mut held = stage.fill(0, CAP)?;
    let (first, last) = (held.remove(0), held.remove(CAP - 2));
    abort(first.client)?;
    stage.wait_until_held(CAP - 1)?;
    held.extend(stage.fill(0, 1)?);
    abort(last.server)?;
    stage.wait_until_held(CAP - 1)?;
    stage.fill(0, 1).map(drop)
}

fn resets_and_fins_from_outside_the_window_free_nothing(stage: Stage) -> Result<()> {
    let _agent = stage.start(RULE)?;
    let held = stage.fill(0, CAP)?;
    for is_reset in [true, false] {
        for connection in &held {
            let from = connection.client.local_addr()?;
            stage.send(&[frames::tcp_end(from, stage.server(), is_reset)])?;
        }
        stage.assert_full(0)?;
    }
    held.iter().try_for_each(|connection| connection.exchange(100))
}

fn a_reset_or_a_fin_that_is_out_of_order_frees_nothing(stage: Stage) -> Result<()> {
    let _agent = stage.start(RULE)?;
    let mut held = stage.fill(0, CAP)?;
    stage.home().nft(
        "add table inet loss
         add chain inet loss input { type filter hook input priority 0; }
         add rule inet loss input tcp flags & psh == psh drop",
    )?;
    // The client would answer a challenge ACK with a reset that counts.
    stage.host.pair.lose("input", "tcp flags & (syn | rst) == 0")?;
    let (mut reset, mut finished) = (held.remove(0), held.remove(0));
    reset.client.write_all(b"lost")?;
    abort(reset.client)?;
    finished.client.write_all(b"lost")?;
    finished.client.shutdown(Shutdown::Write)?;
    for counter in ["TcpExtTCPChallengeACK", "TcpExtTCPOFOQueue"] {
        wait_until(counter, || Ok(stage.home().counter(counter)? > 0))?;
    }
    stage.assert_full(0)?;
    assert_eq!(stage.sockets("established")?, CAP);
    Ok(())
}

fn a_slot_frees_when_the_server_times_out_in_silence(stage: Stage) -> Result<()> {
    let _agent = stage.start(RULE)?;
    let mut held = stage.fill(0, CAP)?;
    let Connection { client, server } = &mut held[2];
    stage.host.pair.lose("input", &format!("tcp dport {}", client.local_addr()?.port()))?;
    SockRef::from(&*server).set_tcp_user_timeout(Some(Duration::from_millis(100)))?;
    server.write_all(b"anybody?")?;
    assert!(server.read(&mut [0]).is_err());
    stage.wait_until_held(CAP - 1)?;
    stage.fill(0, 1).map(drop)
}

fn half_open_connections_count_until_they_expire(stage: Stage) -> Result<()> {
    let _agent = stage.start(RULE)?;
    stage.host.pair.lose("input", "tcp dport 1-1023")?;
    let syn = |port| frames::tcp_syn(SocketAddr::new(stage.client(0), port), stage.server());
    stage.send(&Vec::from_iter((1..=CAP as u16).map(syn)))?;
    // By now they count for their sockets, and not for being new.
    let repeats = || stage.home().counter("TcpExtTCPSynRetrans");
    wait_until("the SYN-ACKs to be repeated", || Ok(repeats()? >= CAP as u64))?;
    stage.assert_full(0)?;
    stage.home().sysctl("net/ipv4/tcp_synack_retries", "1")?;
    stage.wait_until_held(0)?;
    stage.fill(0, CAP).map(drop)
}

fn idle_connections_from_before_the_start_count_and_are_not_harmed(stage: Stage) -> Result<()> {
    let (mut many, _few) = (stage.open(0, CAP + 2)?, stage.open(2, 1)?);
    let agent = stage.start(RULE)?;
    assert_eq!(held_by(&agent, stage.client(0))?, CAP as u64 + 2);
    let _more = stage.fill(2, CAP - 1)?;
    many.iter().try_for_each(|connection| connection.exchange(100))?;

    many.drain(..2).try_for_each(|connection| abort(connection.server))?;
    stage.wait_until_held(2 * CAP)?;
    stage.assert_full(0)?;
    abort(many.remove(0).server)?;
    stage.wait_until_held(2 * CAP - 1)?;
    stage.fill(0, 1).map(drop)
}

fn connections_that_were_never_judged_count_once_they_speak(stage: Stage) -> Result<()> {
    let (agent, client) = (stage.start(RULE)?, stage.client(0));
    let _seen = stage.open(2, 1)?;
    wait_until("the server to be seen", || Ok(!crate::scene::is_blind(&agent)?))?;
    agent.report(&format!("allow {client}"))?;
    let held = stage.open(0, CAP + 1)?;
    agent.report(&format!("unallow {client}"))?;
    held.iter().try_for_each(|connection| connection.exchange(100))?;
    assert_eq!(held_by(&agent, client)?, CAP as u64 + 1);
    stage.assert_full(0)
}

fn short_connections_in_a_row_are_never_refused(stage: Stage) -> Result<()> {
    let _agent = stage.start(RULE)?;
    for turn in 0..300 {
        let Connection { client, mut server } = stage.open(0, 1)?.remove(0);
        if turn % 2 == 0 {
            client.shutdown(Shutdown::Both)?;
            assert_eq!(server.read(&mut [0])?, 0);
            server.shutdown(Shutdown::Both)?;
        } else {
            abort(server)?;
            assert!((&client).read(&mut [0]).is_err());
        }
    }
    stage.wait_until_held(0)?;
    stage.fill(0, CAP).map(drop)
}

fn handshakes_that_finish_late_through_the_kernels_cookies_stay_within_the_cap(
    stage: Stage,
) -> Result<()> {
    let agent = stage.start(RULE)?;
    stage.home().sysctl("net/ipv4/tcp_syncookies", "2")?;
    stage.host.pair.lose("output", "tcp flags & syn == 0")?;
    let mut clients = Vec::new();
    for _ in 0..2 {
        for _ in 0..CAP {
            clients.push(stage.dial(0)?.expect("there is a slot"));
        }
        wait_until("the slots to lapse", || Ok(held_by(&agent, stage.client(0))? == 0))?;
    }
    stage.host.pair.lose_nothing()?;
    clients.iter().try_for_each(|mut client| client.write_all(b"late"))?;
    wait_until("the refusals", || Ok(agent.packets("web", "rejected")? == CAP as u64))?;
    stage.wait_for_sockets("established", CAP)?;
    stage.assert_full(0)
}
