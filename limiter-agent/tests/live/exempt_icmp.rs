//! A banned or denied source keeps the ICMP that the host needs, at a bounded rate.

use std::time::Instant;

use anyhow::Result;
use limiter_testbed::Family::{V4, V6};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{UdpSink, frames, wait_until};

use crate::common::PORT;
use crate::injector::Injector;
use crate::scene::Scene;

in_every_mode!(
    a_banned_sources_path_mtu_errors_are_bounded_and_counted,
    a_denied_sources_path_mtu_errors_are_bounded_and_counted,
    a_solicitation_from_off_the_link_is_banned,
    neighbour_discovery_works_for_a_banned_neighbour,
);

const FIRST_CLIENT: [&str; 2] = ["10.0.1.1", "fd00:0:0:1::1"];

fn with_first_client_banned(mode: Mode) -> Result<Injector> {
    let injector = Injector::new(Scene::new(mode, "--rate 10/hour")?)?;
    for address in FIRST_CLIENT {
        injector.command(&format!("ban {address}"))?;
    }
    Ok(injector)
}

fn a_banned_sources_path_mtu_errors_are_bounded_and_counted(mode: Mode) -> Result<()> {
    path_mtu_errors_are_bounded(with_first_client_banned(mode)?, "ban")
}

fn a_denied_sources_path_mtu_errors_are_bounded_and_counted(mode: Mode) -> Result<()> {
    let flags = format!("--rate 10/hour --deny {}", FIRST_CLIENT.join(","));
    path_mtu_errors_are_bounded(Injector::new(Scene::new(mode, &flags)?)?, "deny")
}

fn path_mtu_errors_are_bounded(mut injector: Injector, list: &str) -> Result<()> {
    const SENT: u64 = 2000;
    let (server, mut exempt) = (injector.scene.pair.server.clone(), 0);
    for (family, kind, code, counter) in
        [(V4, 3, 4, "IcmpInDestUnreachs"), (V6, 2, 0, "Icmp6InPktTooBigs")]
    {
        let to = injector.scene.pair.link.server_ip(family);
        let [listed, unlisted] = [0, 2].map(|client| {
            vec![frames::icmp(injector.client(family, client), to, kind, code); SENT as usize]
        });
        injector.send(&unlisted)?;
        assert_eq!(server.counter(counter)?, SENT);

        let started = Instant::now();
        injector.send(&listed)?;
        let most = 100 + (100.0 * started.elapsed().as_secs_f64()) as u64;
        let arrived = server.counter(counter)? - SENT;
        assert!((100..=most).contains(&arrived), "{arrived} arrived, of at most {most}");
        exempt += arrived;
    }
    assert_eq!(
        (injector.exceptions("exempt_icmp")?, injector.listed(list)?),
        (exempt, 2 * SENT - exempt)
    );
    Ok(())
}

/// The builder's hop limit is 64.
fn a_solicitation_from_off_the_link_is_banned(mode: Mode) -> Result<()> {
    let mut injector = with_first_client_banned(mode)?;
    let to = injector.scene.pair.link.server_ip(V6);
    injector.send(&vec![frames::icmp(injector.client(V6, 0), to, 135, 0); 10])?;
    assert_eq!(injector.scene.pair.server.counter("Icmp6InNeighborSolicits")?, 0);
    assert_eq!((injector.exceptions("exempt_icmp")?, injector.listed("ban")?), (0, 10));
    Ok(())
}

fn neighbour_discovery_works_for_a_banned_neighbour(mode: Mode) -> Result<()> {
    let injector = with_first_client_banned(mode)?;
    let pair = &injector.scene.pair;
    let (client, server) = (injector.client(V6, 0), pair.link.server_ip(V6));

    // The client can send only once its solicitation has been answered.
    pair.client.ip(&format!("neighbour delete {server} dev client0"))?;
    pair.send_udp(V6, 0, PORT, 1)?;
    wait_until("the client's datagram", || Ok(injector.listed("ban")? == 1))?;

    // The server can send only once it has the client's advertisement.
    let mut sink = UdpSink::bind(&pair.client, PORT)?;
    pair.server.ip(&format!("neighbour delete {client} dev server0"))?;
    pair.server.send_udp(server, (client, PORT).into(), 1, 32)?;
    assert_eq!((sink.wait_for(1)?, injector.listed("ban")?), (1, 1));
    // Either side may have asked twice.
    assert!(injector.exceptions("exempt_icmp")? >= 2);
    Ok(())
}
