//! Spliced connections, whose programs hang from a qdisc before Linux 6.6.

use anyhow::Result;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Connection, Family, Listener, Namespace, Pair, Signal, wait_until};

use crate::common::{BINARY, Host, PORT, WITH_PIN};

const RULE: &str = "--port 8080 --unit connections --rate 100 --max-keys 1024";

fn connect_in_each_family(pair: &Pair, listener: &Listener) -> Result<Vec<Connection>> {
    let connect = |family| {
        let connection = listener.connect(
            &pair.client,
            pair.link.client_ip(family, 0),
            pair.link.server(family, PORT),
        )?;
        connection.exchange(100_000)?;
        Ok(connection)
    };
    Family::BOTH.map(connect).into_iter().collect()
}

fn filters(namespace: &Namespace, iface: &str) -> Result<String> {
    Ok(namespace.exec("tc", &format!("filter show dev {iface} ingress"))?
        + &namespace.exec("tc", &format!("filter show dev {iface} egress"))?)
}

/// Asserts that an agent on `iface` challenges what crosses the pair's link, and resets it at its stop.
pub fn assert_challenges(pair: &Pair, iface: &str, mode: Mode) -> Result<()> {
    let listener = Listener::bind(&pair.server, PORT)?;
    let flags = format!("--iface {iface} --mode {mode} {RULE} --challenge always");
    let agent = Agent::start(BINARY, &pair.server, &flags)?;
    let connections = connect_in_each_family(pair, &listener)?;
    assert_eq!(agent.metric(r#"limiter_handshakes_total{rule="default"}"#)?, 2);
    agent.stop(Signal::SIGTERM)?.success()?;
    assert_eq!(filters(&pair.server, iface)?, "");
    connections.iter().try_for_each(Connection::assert_reset)
}

#[test]
fn a_connection_outlives_a_crash_and_its_rule_with_a_pin_until_detach() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    let listener = Listener::bind(&pair.server, PORT)?;
    let start = |challenge| {
        Agent::start_in(
            &sandbox,
            &format!("--iface server0 {RULE} {WITH_PIN} --challenge {challenge}"),
        )
    };
    start("always")?.stop(Signal::SIGKILL)?;
    let connections = connect_in_each_family(&pair, &listener)?;
    start("off")?.stop(Signal::SIGTERM)?.success()?;
    connections.iter().try_for_each(|connection| connection.exchange(100_000))?;
    assert!(sandbox.run(&format!("detach {WITH_PIN}"))?.success()?.contains("closed 2"));
    assert_eq!(filters(&pair.server, "server0")?, "");
    connections.iter().try_for_each(Connection::assert_reset)
}

#[test]
fn a_transfer_survives_loss_and_a_smaller_path_mtu() -> Result<()> {
    let (pair, client) = (Pair::new()?, Namespace::new()?);
    let far = pair.behind_bad_path(&client, 40)?;
    pair.client.offload("client0", "gro on tx off rx off")?;
    pair.server.offload("server0", "tx off rx off")?;
    let listener = Listener::bind(&pair.server, PORT)?;
    let agent = Agent::start(
        BINARY,
        &pair.server,
        &format!("--iface server0 --mode native {RULE} --challenge always"),
    )?;
    for family in Family::BOTH {
        let from = far.client_ip(family, 0);
        listener.connect(&client, from, pair.link.server(family, PORT))?.exchange(3_000_000)?;
    }
    assert_eq!(agent.metric(r#"limiter_handshakes_total{rule="default"}"#)?, 2);
    assert!(pair.server.counter("TcpExtTCPSackRecovery")? > 0, "the server used no SACK block");
    assert_eq!(pair.server.invalid_sack_blocks()?, 0);
    Ok(())
}

#[test]
fn a_filter_that_goes_ahead_of_ours_is_overtaken_or_named() -> Result<()> {
    let pair = Pair::new()?;
    let listener = Listener::bind(&pair.server, PORT)?;
    let agent = Agent::start(
        BINARY,
        &pair.server,
        &format!("--iface server0 --mode generic {RULE} --challenge always"),
    )?;
    let has_filters = !filters(&pair.server, "server0")?.is_empty();
    pair.server.exec("tc", "qdisc replace dev server0 clsact")?;
    let add_filter = |hook, priority| {
        let filter = format!(
            "filter add dev server0 {hook} priority {priority} u32 match u32 0 0 classid 1:1"
        );
        pair.server.exec("tc", &filter)
    };
    add_filter("ingress", 5)?;
    add_filter("egress", 5)?;
    // From Linux 6.6 our programs are at TCX, which runs before every filter.
    if has_filters {
        wait_until("ours to go first", || {
            Ok(filters(&pair.server, "server0")?.matches("pref 4 bpf").count() == 4)
        })?;
    }
    connect_in_each_family(&pair, &listener)?;
    assert_eq!(agent.health()?, 200);
    if has_filters {
        add_filter("ingress", 1)?;
        wait_until("/healthz to fail", || Ok(agent.health()? == 503))?;
        assert!(agent.get("/healthz")?.1.contains("the u32 filter with priority 1"));
    }
    Ok(())
}
