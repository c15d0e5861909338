//! Clients behind NAT64 each have their IPv4 address's bucket, in every command too.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use limiter_testbed::xdp::Mode;
use serde_json::json;

use crate::common::PORT;
use crate::injector::Injector;
use crate::scene::Scene;

in_every_mode!(one_abuser_costs_the_others_nothing);

fn ipv4(host: u8) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, host).into()
}

fn translated(host: u8) -> IpAddr {
    Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0xc000, 0x200 | u16::from(host)).into()
}

/// Once host 1 has had five datagrams passed and 15 refused.
fn after_an_abuser(mode: Mode, flags: &str) -> Result<Injector> {
    let mut injector = Injector::new(Scene::new(mode, &format!("--rate 5/hour {flags}"))?)?;
    assert_eq!(injector.arriving(&[translated(1)], 20)?, 5);
    Ok(injector)
}

fn one_abuser_costs_the_others_nothing(mode: Mode) -> Result<()> {
    let mut injector = after_an_abuser(mode, "")?;
    for host in 2..7 {
        assert_eq!(injector.arriving(&[translated(host)], 8)?, 5, "host {host}");
    }
    assert_eq!(injector.arriving(&[translated(1), ipv4(1)], 5)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn explain_top_and_refill_name_the_ipv4_key() -> Result<()> {
    for (flags, key) in [("", "192.0.2.1"), ("--ipv4-prefix 24", "192.0.2.0/24")] {
        let mut injector = after_an_abuser(Mode::Native, flags)?;
        let top = injector.command("top --once")?;
        assert_eq!((&top["keys"][0]["key"], &top["keys"][1]), (&json!(key), &json!(null)));
        for address in [translated(1), ipv4(1)] {
            let bucket = &injector.command(&format!("explain {address}"))?["buckets"][0];
            let tokens = bucket["tokens"].as_f64().map(f64::floor);
            assert_eq!((&bucket["key"], tokens), (&json!(key), Some(0.0)), "{address}");
            injector.command(&format!("refill {address}"))?;
            assert_eq!(injector.arriving(&[translated(1)], 20)?, 5, "after refill {address}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn replay_keys_translated_sources_as_the_agent_does() -> Result<()> {
    const CAPTURE: &str = "/run/nat64.pcap";
    let mut injector = Injector::new(Scene::new(Mode::Native, "--rate 5/hour")?)?;
    let frames =
        injector.datagrams(&[translated(1), translated(2), translated(3), ipv4(1)], PORT, 8);
    injector.scene.agent.sandbox().write(CAPTURE, capture(&frames))?;
    let report = injector.command(&format!("replay {CAPTURE} --port {PORT} --rate 5/hour"))?;
    let rule = &report["rules"][0];
    assert_eq!((&rule["keys"], &rule["packets"]["passed"]), (&json!(3), &json!(15)));
    assert_eq!(injector.send(&frames)?, 15);
    Ok(())
}

/// A little-endian pcap file of Ethernet frames that all arrive at once.
fn capture(frames: &[Vec<u8>]) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    for frame in frames {
        let length = frame.len() as u32;
        file.extend([1_800_000_000, 0, length, length].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}
