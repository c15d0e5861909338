//! Devices that sit on another.

use anyhow::Result;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Link, Pair};

use crate::challenge::assert_challenges;
use crate::checks::{
    RULE, assert_delays_and_rejects, assert_limits, assert_responds, available, in_the_stack,
};
use crate::common::BINARY;

fn vlan() -> Result<Pair> {
    let Pair { client, server, .. } = Pair::new()?;
    // With the tag in the frame, as on a wire.
    client.offload("client0", "txvlan off gro on")?;
    client.ip("link add link client0 name vlan7 type vlan id 7")?;
    server.ip("link add link server0 name vlan7 type vlan id 7")?;
    let link = Link::over(&client, "vlan7", &server, "vlan7", 1)?;
    Ok(Pair { client, server, link })
}

#[test]
fn a_vlan_device_is_limited() -> Result<()> {
    assert_limits(&vlan()?, in_the_stack()?, 32)
}

#[test]
fn a_trunk_whose_card_strips_tags_gets_a_warning_and_a_pattern_takes_it_once() -> Result<()> {
    let pair = vlan()?;
    let flags = format!("--iface server*,vlan* --mode native --action reject {RULE}");
    let agent = Agent::start(BINARY, &pair.server, &flags)?;
    assert!(agent.log()?.contains("ethtool -K server0 rxvlan off"), "{}", agent.log()?);
    assert_eq!(agent.report("status")?["interfaces"].as_array().map(Vec::len), Some(1));
    pair.server.offload("server0", "rxvlan off")?;
    assert!(!agent.report("reload")?.to_string().contains("rxvlan"));
    Ok(())
}

#[test]
fn delays_and_replies_keep_their_vlan_tag() -> Result<()> {
    for mode in available(&[Mode::Native, Mode::Generic, Mode::Tc])? {
        assert_delays_and_rejects(&vlan()?, "server0", mode)?;
        assert_challenges(&vlan()?, "server0", mode)?;
    }
    assert_responds(&vlan()?, "server0")
}

#[test]
fn an_active_backup_bond_is_limited_natively() -> Result<()> {
    assert_limits(&bond("active-backup")?, Mode::Native, 32)
}

/// The bonding driver has no XDP for this policy.
#[test]
fn a_balance_alb_bond_is_limited_in_the_stack() -> Result<()> {
    assert_limits(&bond("balance-alb")?, in_the_stack()?, 32)
}

fn bond(policy: &str) -> Result<Pair> {
    let Pair { client, server, .. } = Pair::new()?;
    server.ip(&format!(
        "link add bond0 type bond mode {policy}
         link set server0 down
         link set server0 master bond0"
    ))?;
    let link = Link::over(&client, "client0", &server, "bond0", 1)?;
    Ok(Pair { client, server, link })
}
