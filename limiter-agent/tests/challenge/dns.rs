//! `dig` beside an abuser, with the shipped example and a real server.

use anyhow::Result;
use limiter_testbed::{DnsServer, Family, wait_until, xdp::Mode};

use crate::common::Host;
use crate::scene::pair;

in_every_mode!(a_client_that_shares_its_network_with_an_abuser_gets_every_answer);

fn a_client_that_shares_its_network_with_an_abuser_gets_every_answer(mode: Mode) -> Result<()> {
    let host = Host::on(pair()?)?.in_mode(mode);
    let (pair, _server) = (&host.pair, DnsServer::start(&host.pair.server)?);
    // The bucket stays empty, so that no query gets through by luck.
    let example = include_str!("../../../examples/dns.toml").replace("200/s", "200/day");
    let agent = host.start_configured_with(&example, "--max-keys 1000")?;
    for (round, family) in (1..).zip(Family::BOTH) {
        (0..5).try_for_each(|lot| {
            pair.send_udp(family, 1, 53, 100)?;
            let expected = (round - 1) * 540 + (lot + 1) * 100;
            wait_until("the abuser's packets", || Ok(agent.judged()? >= expected))
        })?;
        let (from, server) = (pair.link.client_ip(family, 0), pair.link.server_ip(family));
        let kinds = ["+edns", "+noedns", "+dnssec +padding=468", "+norecurse +nocookie"];
        for options in kinds.iter().cycle().take(20) {
            assert!(DnsServer::answers(&pair.client, from, server, options)?, "{options}");
        }
        // What the abuser sent was no query, and got no reply.
        let counts =
            ["passed", "dropped", "rejected"].map(|verdict| agent.packets("dns-udp", verdict).ok());
        assert_eq!(counts, [400, 100, 20].map(|count| Some(round * count)));
    }
    assert_eq!(
        pair.client.counter("UdpInCsumErrors")? + pair.client.counter("Udp6InCsumErrors")?,
        0
    );
    Ok(())
}
