//! Whether the interfaces and ports are those by which clients' packets come.

use std::{cell::LazyCell, collections::BTreeSet};

use limiter_policy::{
    ACKS_COUNT, Mode, Policy, Protocol, Rule, Unit,
    text::{listed, quoted},
};

use super::{host::Host, nat::Forward, ports::listening_ports, redirects};
use crate::host::{
    interfaces::Details,
    netlink::Netlink,
    sockets::{Route, is_link_local},
};

/// How the names of the usual runtimes' bridges start.
const CONTAINER_BRIDGES: [&str; 5] = ["docker", "podman", "cni0", "cni-podman", "nerdctl"];

/// Why some rule or interface likely protects nothing, each with the right one.
pub fn misses(host: &Host, policy: &Policy) -> Vec<String> {
    let inner_ports = policy.rules.iter().flat_map(|rule| inner_ports(host, rule));
    inner_ports.chain(inward_interfaces(host, policy)).chain(redirected(host)).collect()
}

pub fn cautions(host: &Host, policy: &Policy) -> Vec<String> {
    let acks = policy.rules.iter().filter_map(|rule| forwarded_acks(host, policy, rule));
    acks.chain(stacked(host)).collect()
}

fn protocol_of(forward: &Forward) -> Protocol {
    if forward.is_tcp { Protocol::Tcp } else { Protocol::Udp }
}

fn inner_ports(host: &Host, rule: &Rule) -> Vec<String> {
    let forwards = || host.forwards().iter().filter(|it| rule.protocols.contains(protocol_of(it)));
    let is_missed = |forward: &&Forward| {
        rule.ports.contains(forward.inner)
            && !rule.ports.contains(forward.outer)
            && !forwards().any(|other| other.outer == forward.inner)
    };
    let missed: Vec<_> = forwards().filter(is_missed).collect();
    let listening = LazyCell::new(|| Vec::from_iter(Protocol::all().map(listening_ports)));
    // The host may serve that port itself, beside a container.
    let missed = missed.into_iter().filter(|it| {
        it.target.is_none() || !listening[protocol_of(it) as usize].contains(&it.inner)
    });
    let ports: BTreeSet<_> = missed.map(|forward| (forward.inner, forward.outer)).collect();
    let sentence = |(inner, outer)| {
        format!(
            "rule {}: clients send to port {outer}, which NAT turns into {inner} only after the limiter, \
             so the rule misses them; name port {outer}",
            quoted(&rule.name)
        )
    };
    ports.into_iter().map(sentence).collect()
}

fn forwarded_acks(host: &Host, policy: &Policy, rule: &Rule) -> Option<String> {
    if rule.unit() != Unit::Packets
        || rule.block.is_some()
        || !rule.protocols.contains(Protocol::Tcp)
    {
        return None;
    }
    let is_surprise = |port| rule.ports.contains(port) && !policy.limits_connections_to(port);
    let forward = host.forwards().iter().find(|it| it.is_tcp && is_surprise(it.outer))?;
    // A listener has earned the rule this warning already.
    let is_news = !listening_ports(Protocol::Tcp).iter().any(|&port| rule.ports.contains(port));
    is_news.then(|| {
        format!(
            "rule {}: NAT forwards TCP on port {}, {ACKS_COUNT}",
            quoted(&rule.name),
            forward.outer
        )
    })
}

/// Whether containers or forwarded servers are behind it, and clients are not.
fn faces_inward(host: &Host, policy: &Policy, device: &Details, has_uplink: bool) -> bool {
    let side = device.master.and_then(|master| host.devices.get(master)).unwrap_or(device);
    let is_guarded = |port| {
        policy.rules.iter().any(|rule| rule.protocols.have_ports() && rule.ports.contains(port))
    };
    let mut guarded =
        host.forwards().iter().filter(|it| is_guarded(it.inner) || is_guarded(it.outer));
    let leads_to =
        |target| Route::to(target, None).is_some_and(|route| route.interface == side.index);
    if guarded.any(|forward| forward.target.is_some_and(leads_to)) {
        return true;
    }
    let mut members = host.devices.iter().filter(|it| it.master == Some(side.index)).peekable();
    if side.is_one_of(&["bridge"]) {
        CONTAINER_BRIDGES.iter().any(|name| side.name.starts_with(name))
            || (has_uplink && members.peek().is_some() && members.all(Details::is_paired))
    } else {
        let has_address =
            host.addresses.iter().any(|(own, on)| *on == side.index && !is_link_local(own.addr()));
        has_uplink && side.is_paired() && !has_address
    }
}

fn inward_interfaces(host: &Host, policy: &Policy) -> Vec<String> {
    let mut uplinks: BTreeSet<_> =
        Host::default_routes(None).map(|route| route.interface).collect();
    let has_uplink = !uplinks.is_empty();
    let is_inward = |device: &&Details| faces_inward(host, policy, device, has_uplink);
    // Whoever protects the way in as well has a reason for the rest.
    if !uplinks.is_disjoint(&host.covered)
        || !host.protected().all(|(device, _)| is_inward(&device))
    {
        return Vec::new();
    }
    if !has_uplink {
        let addressed = host.addresses.iter().filter_map(|(_, index)| host.devices.get(*index));
        let outward =
            addressed.filter(|it| !it.is_loopback() && it.master.is_none() && !is_inward(it));
        uplinks.extend(outward.map(|device| device.index));
    }
    let right = listed(uplinks.iter().map(|&index| host.name(index)), "or");
    let sentence = |(device, _): (&Details, Mode)| {
        format!(
            "{} faces containers or servers, so the limiter meets only what they send, and nothing from \
             clients; use --iface {right}, and the published port",
            host.name(device.index)
        )
    };
    host.protected().filter(|_| !uplinks.is_empty()).map(sentence).collect()
}

fn redirected(host: &Host) -> Vec<String> {
    let Ok(netlink) = Netlink::route() else { return Vec::new() };
    let mut sentences = Vec::new();
    for source in host.devices.iter().filter(|it| it.is_up && !host.covered.contains(&it.index)) {
        for redirect in redirects::from(&netlink, source.index) {
            let Some((target, mode)) = host.protected().find(|(it, _)| it.index == redirect.to)
            else {
                continue;
            };
            // A sandbox's own packets are sent out by the way in, which is as it should be.
            let leaves = !redirect.arrives
                && Host::default_routes(None).any(|it| it.interface == target.index);
            if leaves || (redirect.arrives && mode == Mode::Tc) {
                continue;
            }
            let (source, target) = (host.name(source.index), host.name(target.index));
            let other = if redirect.arrives { ", or --mode tc" } else { "" };
            sentences.push(format!(
                "mirred takes packets from {source} to {target} past the limiter; use --iface {source}{other}"
            ));
        }
    }
    sentences.dedup();
    sentences
}

fn stacked(host: &Host) -> Vec<String> {
    let pairs = host.protected().flat_map(|(lower, _)| {
        let uppers = host.devices.above(lower.index).into_iter();
        let uppers = uppers.filter(|upper| host.protected().any(|(it, _)| it.index == upper.index));
        uppers.map(|upper| (host.name(upper.index), host.name(lower.index)))
    });
    let sentence = |(upper, lower)| {
        format!("{upper} gets packets from {lower}, and each pays on both; name only one of them")
    };
    pairs.map(sentence).collect()
}
