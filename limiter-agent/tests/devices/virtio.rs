//! The guest's two cards, which are wired only to each other.

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};
use limiter_testbed::frames::{CLIENT_MAC, SERVER_MAC, mac_text};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Link, Namespace, Pair, Process};

use crate::challenge::assert_challenges;
use crate::checks::{assert_limits, assert_responds, kernel};

/// One test, because there is one pair of cards.
#[test]
fn virtio_is_limited_at_mtu_1500_and_9000() -> Result<()> {
    let (client, server) = (Namespace::new()?, Namespace::new()?);
    take_card("eth0", &client, CLIENT_MAC)?;
    take_card("eth1", &server, SERVER_MAC)?;
    let link = Link::over(&client, "eth0", &server, "eth1", 0)?;
    let pair = Pair { client, server, link };
    assert_limits(&pair, Mode::Native, 32)?;
    assert_responds(&pair, "eth1")?;
    assert_challenges(&pair, "eth1", Mode::Native)?;

    pair.client.ip("link set eth0 mtu 9000")?;
    pair.server.ip("link set eth1 mtu 9000")?;
    let has_multi_buffer_xdp = kernel()? >= (6, 3);
    assert_limits(&pair, if has_multi_buffer_xdp { Mode::Native } else { Mode::Generic }, 8900)
}

fn take_card(card: &str, namespace: &Namespace, mac: [u8; 6]) -> Result<()> {
    ensure!(
        env::var("LIMITER_VM").as_deref() == Ok("1"),
        "this would take the machine's own {card}; run `cargo xtask vm --test devices`"
    );
    let mut ip = Command::new("ip");
    ip.args(["link", "set", card, "address", &mac_text(mac), "netns", &namespace.path()]);
    Process::spawn(ip)?.wait()?.success().map(drop)
}
