//! Ports and interfaces that clients' packets never meet.

use limiter_testbed::{Container, Listener, Namespace, UdpSink};

use crate::*;

fn on(iface: &str, port: u16) -> String {
    format!("iface = '{iface}'\n[[rule]]\nport = {port}\nrate = 10\nunit = 'connections'\n")
}

fn wait_for_misplaced(agent: &Agent, count: u64) -> Result<()> {
    wait_until("the audit", || Ok(agent.metric("limiter_misplaced")? == count))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_inner_port_is_noticed_even_if_its_container_starts_later() -> Result<()> {
    let host = Host::new()?;
    let agent = host.start_configured(&on("server0", 80))?;
    assert_eq!(agent.metric("limiter_misplaced")?, 0);
    let container = Container::start(&host.pair.server, 2)?;
    container.publish(8080, 80)?;
    wait_for_misplaced(&agent, 1)?;
    let ask = |command| host.sandbox.run(command)?.success();
    for said in [
        agent.log()?,
        ask("status")?,
        ask("events")?,
        ask("reload")?,
        host.check(&on("server0", 80))?,
    ] {
        assert_mentions(&said, &["name port 8080"]);
    }
    assert_eq!(warnings(&host.reload(&on("server0", 8080))?.success()?), "");
    assert_eq!(agent.metric("limiter_misplaced")?, 0);
    assert_mentions(
        &host.check(&format!("iface = 'server0'\n{RULE}"))?,
        &["port 8080", "each ACK"],
    );

    let _own_server = Listener::bind(&host.pair.server, 80)?;
    assert_eq!(host.check(&on("server0", 80))?, "");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_port_is_seen_however_it_is_published() -> Result<()> {
    let rule = "-t nat -A PREROUTING -p tcp --dport 8080 -j";
    for (program, target) in [
        ("iptables-nft", "DNAT --to 172.17.0.2:80"),
        ("ip6tables-nft", "DNAT --to [fd17::2]:80"),
        ("iptables-nft", "REDIRECT --to-ports 80"),
    ] {
        let host = Host::new()?;
        host.pair.server.exec(program, &format!("{rule} {target}"))?;
        assert_mentions(&host.check(&on("server0", 80))?, &["name port 8080"]);
    }
    // No one rule has both ports, so only a connection shows them.
    let host = Host::new()?;
    let Pair { client, server, link } = &host.pair;
    let container = Container::start(server, 2)?;
    server.nft(
        "add table ip k
         add chain ip k pod
         add rule ip k pod meta l4proto tcp dnat to 172.17.0.2:80
         add chain ip k nodeports { type nat hook prerouting priority dstnat; }
         add rule ip k nodeports tcp dport 30080 jump pod",
    )?;
    let listener = Listener::bind(&container.namespace, 80)?;
    let _connection = listener.connect(client, link.client_ip(V4, 0), link.server(V4, 30080))?;
    assert_mentions(&host.check(&on("server0", 80))?, &["name port 30080"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_containers_side_of_the_host_is_not_the_way_in() -> Result<()> {
    let host = Host::new()?;
    host.pair.server.ip("link add docker0 type bridge")?;
    let container = Container::start(&host.pair.server, 2)?;
    container.publish(8080, 80)?;
    for iface in ["docker0", "bridge0", "veth2"] {
        let agent = host.start_configured(&on(iface, 8080))?;
        assert_mentions(&agent.log()?, &[&format!("{iface} faces containers"), "--iface server0,"]);
        assert_eq!(agent.metric("limiter_misplaced")?, 1);
    }
    for right in ["server0", "server0,docker0"] {
        assert_eq!(host.check(&on(right, 8080))?, "");
    }
    assert_mentions(&host.check(&on("server0,bridge0,veth2", 8080))?, &["each pays on both"]);
    Ok(())
}

fn redirect(namespace: &Namespace, from: &str, action: &str) -> Result<()> {
    namespace.exec("tc", &format!("qdisc add dev {from} clsact"))?;
    let filter = format!("filter add dev {from} ingress u32 match u32 0 0 action mirred {action}");
    namespace.exec("tc", &filter).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_mirred_past_the_limiter_is_named_and_each_remedy_works() -> Result<()> {
    let host = Host::new()?;
    let _inner = host.plug(1)?;
    redirect(&host.pair.server, "server0", "ingress redirect dev server1")?;
    for (iface, mode, is_bypassed) in [
        ("server1", "native", true),
        ("server1", "generic", true),
        ("server1", "tc", false),
        ("server0", "native", false),
    ] {
        let agent =
            host.start_configured(&format!("iface = '{iface}'\nmode = '{mode}'\n{RULE}"))?;
        assert_eq!(passing(&host.pair, 0)? == 25, is_bypassed, "{iface} {mode}");
        assert_eq!(agent.log()?.contains("use --iface server0, or --mode tc"), is_bypassed);
        agent.stop(limiter_testbed::Signal::SIGTERM)?;
    }
    Ok(())
}

/// Nothing in the server's namespace shows the cause.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn packets_that_another_namespace_hands_past_the_limiter_are_noticed() -> Result<()> {
    let host = Host::new()?;
    let (router, outside) = (&host.pair.client, Namespace::new()?);
    let far = Link::connect(&outside, router, 1)?;
    outside.ip(&format!("route add 10.0.0.1 via {}", far.server_ip(V4)))?;
    let _program = limiter_testbed::xdp::redirect_to_peer(router, "server1", "client0")?;
    let (agent, mut sink) = (
        host.start_configured(&format!("iface = 'server0'\nmode = 'native'\n{RULE}"))?,
        UdpSink::bind(&host.pair.server, 8080)?,
    );
    wait_until("the bypass to be noticed", || {
        outside.send_udp(far.client_ip(V4, 0), host.pair.link.server(V4, 8080), 5, 32)?;
        Ok(sink.count()? > 10 && agent.metric("limiter_misplaced")? == 1)
    })?;
    assert_mentions(&agent.log()?, &["bpf_redirect_peer", "server0", "--mode tc"]);
    agent.stop(limiter_testbed::Signal::SIGTERM)?;

    let agent = host.start_configured(&format!("iface = 'server0'\nmode = 'tc'\n{RULE}"))?;
    outside.send_udp(far.client_ip(V4, 0), host.pair.link.server(V4, 8080), 25, 32)?;
    wait_until("the remedy to work", || Ok(agent.packets("default", "dropped")? == 15))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn nat_that_clients_of_the_rule_do_not_meet_is_no_mistake() -> Result<()> {
    let host = Host::new()?;
    host.pair.server.nft(
        "add table ip n
         add chain ip n out { type nat hook output priority -100; }
         add rule ip n out tcp dport 80 redirect to :3128
         add chain ip n in { type nat hook prerouting priority dstnat; }
         add rule ip n in udp dport 5353 dnat to 172.17.0.2:53",
    )?;
    let dns = "iface = 'server0'\n[[rule]]\nport = 53\nrate = 10\nproto = 'udp'";
    assert_mentions(&host.check(dns)?, &["name port 5353"]);
    let _own_server = UdpSink::bind(&host.pair.server, 53)?;
    assert_eq!([host.check(dns)?, host.check(&on("server0", 3128))?], ["", ""]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rule_for_requests_whose_clients_speak_tls_is_misplaced() -> Result<()> {
    use std::io::Write;

    let host = Host::new()?;
    let rule =
        |port| format!("iface = 'server0'\n[[rule]]\nport = {port}\nunit = 'requests'\nrate = 10");
    assert_mentions(&host.check(&rule(443))?, &["port 443 usually carries TLS"]);
    let agent = host.start_configured(&rule(8080))?;
    let Pair { client, server, link } = &host.pair;
    let listener = limiter_testbed::Listener::bind(server, 8080)?;
    for _ in 0..3 {
        let mut connection =
            listener.connect(client, link.client_ip(V4, 0), link.server(V4, 8080))?;
        connection.client.write_all(&[&[22, 3, 1, 2, 0, 1][..], &[0; 511]].concat())?;
    }
    agent.wait_for_log("its clients speak TLS")?;
    wait_until("the metric", || Ok(agent.metric("limiter_misplaced")? == 1))
}
