//! Wherever the server is, and whatever it is.

use std::io::ErrorKind;

use anyhow::Result;
use limiter_testbed::{Family, Family::V4, Link, Listener, Namespace, Nginx, xdp::Mode};
use socket2::Protocol;

use crate::common::PORT;
use crate::scene::{self, ALWAYS, SOME_BYTES, Scene, handshakes, pair};

in_every_mode!(
    curl_reaches_nginx_with_and_without_tls,
    a_local_a_dnat_and_a_forwarded_server_are_reached_through_strict_conntrack,
    a_closed_port_resets_and_an_mptcp_listener_speaks_plain_tcp,
);

fn curl_reaches_nginx_with_and_without_tls(mode: Mode) -> Result<()> {
    let (pair, folder) = (pair()?, tempfile::tempdir()?);
    let at = folder.path().display();
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    pair.server.exec(
        "openssl",
        &format!("req -x509 {key} -subj /CN=web -keyout {at}/key -out {at}/cert"),
    )?;
    let tls = format!(
        "server {{ listen [::]:8443 ipv6only=off ssl; ssl_certificate {at}/cert; \
         ssl_certificate_key {at}/key; return 200 ok; }}"
    );
    let _nginx = Nginx::start(&pair.server, &tls, "")?;
    let rules =
        format!("{ALWAYS}\n[[rule]]\nname = 'tls'\nport = 8443\nunit = 'connections'\n{ALWAYS}");
    let agent = scene::agent(&pair, mode, &rules, "")?;
    for family in Family::BOTH {
        for (scheme, port) in [("http", PORT), ("https", 8443)] {
            let url = format!("{scheme}://{}/", pair.link.server(family, port));
            assert_eq!(pair.client.exec("curl", &format!("-q --noproxy * -sSgk {url}"))?, "ok");
        }
    }
    assert_eq!([handshakes(&agent)?, agent.packets("tls", "challenged")?], [2, 2]);
    Ok(())
}

fn a_local_a_dnat_and_a_forwarded_server_are_reached_through_strict_conntrack(
    mode: Mode,
) -> Result<()> {
    let scene = Scene::new(mode, ALWAYS)?;
    let (client, host, container) = (&scene.pair.client, &scene.pair.server, Namespace::new()?);
    let (outside, inside) = (&scene.pair.link, Link::connect(host, &container, 1)?);
    let listener = Listener::bind(&container, PORT)?;
    let strict = "ct state invalid counter drop";
    host.nft(&format!(
        "add table inet host
         add chain inet host published {{ type nat hook prerouting priority dstnat; }}
         add chain inet host before {{ type filter hook prerouting priority 0; }}
         add chain inet host after {{ type filter hook output priority 0; }}
         add rule inet host before meta l4proto tcp {strict}
         add rule inet host after meta l4proto tcp {strict}"
    ))?;
    host.sysctl("net/netfilter/nf_conntrack_tcp_loose", "0")?;
    host.sysctl("net/ipv4/ip_forward", "1")?;
    host.sysctl("net/ipv6/conf/all/forwarding", "1")?;
    for (family, ip) in [(V4, "ip"), (Family::V6, "ip6")] {
        let (from, server) = (outside.client_ip(family, 0), inside.server(family, PORT));
        container.ip(&format!("route add {from} via {}", inside.client_ip(family, 0)))?;
        client.ip(&format!("route add {} via {}", server.ip(), outside.server_ip(family)))?;

        scene.connect(family, 0)?.exchange(SOME_BYTES)?;
        listener.connect(client, from, server)?.exchange(SOME_BYTES)?;
        let published = format!("{ip} daddr {} tcp dport {PORT}", outside.server_ip(family));
        host.nft(&format!("add rule inet host published {published} dnat {ip} to {server}"))?;
        listener.connect(client, from, scene.server(family))?.exchange(SOME_BYTES)?;
    }
    assert_eq!(scene.counts()?, [6, 6, 6]);
    let ruleset = host.nft("list ruleset")?;
    assert_eq!(ruleset.matches("counter packets 0 ").count(), 2, "{ruleset}");
    Ok(())
}

fn a_closed_port_resets_and_an_mptcp_listener_speaks_plain_tcp(mode: Mode) -> Result<()> {
    let pair = pair()?;
    let agent = scene::agent(&pair, mode, ALWAYS, "")?;
    let ends =
        Family::BOTH.map(|family| (pair.link.client_ip(family, 0), pair.link.server(family, PORT)));
    for family in Family::BOTH {
        assert_eq!(scene::failure_of_connection(&pair, family, 0)?, ErrorKind::ConnectionReset);
    }
    let listener = Listener::with_protocol(&pair.server, PORT, Protocol::MPTCP)?;
    for (from, to) in ends {
        listener.connect(&pair.client, from, to)?.exchange(SOME_BYTES)?;
    }
    assert_eq!(handshakes(&agent)?, 4);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_server_that_misses_the_syn_gets_it_again_for_one_charge() -> Result<()> {
    let scene = Scene::new(Mode::Generic, "rate = '1/hour'\nchallenge = 'always'")?;
    scene.pair.server.nft(
        "add table inet loss
         add chain inet loss input { type filter hook input priority 0; }
         add rule inet loss input tcp dport 8080 limit rate 1/day burst 2 packets drop",
    )?;
    // The client has nothing to say, and so does nothing to help.
    scene.connect(V4, 0)?.exchange(SOME_BYTES)?;
    assert_eq!(scene.counts()?, [1, 1, 1]);
    Ok(())
}
