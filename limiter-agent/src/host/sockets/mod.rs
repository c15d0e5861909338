//! This host's TCP connections, as the kernel reports them: its own sockets through [`diag`], and those
//! of its [`containers`] through [`conntrack`], since entering them would take `CAP_SYS_ADMIN`.

pub mod conntrack;
mod containers;
pub mod diag;
mod routes;

use std::{collections::HashMap, net::IpAddr};

use anyhow::{Context, Result};
use ipnet::IpNet;
use limiter_common::{
    open::{Backend, NamespaceId},
    tcp::ends::Ends,
};

pub use self::{
    containers::{Container, Topology},
    routes::{Route, is_link_local, own_addresses, ways_out},
};

/// A connection that may be open. Only the kernel program can tell whether a container's is.
pub struct Candidate {
    /// As they are on the wire.
    pub ends: Ends,
    /// As its socket has them.
    pub translated: Ends,
    pub home: Home,
}

pub enum Home {
    Host(diag::Socket),
    Container(Container),
}

impl Candidate {
    pub fn backend(&self) -> Backend {
        let namespace = match &self.home {
            Home::Host(_) => NamespaceId::OWN,
            Home::Container(container) => container.namespace,
        };
        let (theirs, port) = (self.translated.client_port(), self.translated.server_port());
        let client_port = if theirs == self.ends.client_port() { 0 } else { theirs };
        Backend { client_port, ..Backend::new(namespace, self.translated.server, port) }
    }

    /// A socket that is bound to a device shows only from there. Zero for any other.
    pub fn interface(&self) -> u32 {
        match &self.home {
            Home::Host(socket) => socket.interface(),
            Home::Container(_) => 0,
        }
    }
}

/// Those whose peer is behind a protected interface, and within `peers` if that is given. Unless it is
/// `through_nat`, it leaves out the containers', and gives the host's with the ends that their sockets have.
pub fn survey(
    topology: &Topology,
    peers: Option<IpNet>,
    through_nat: bool,
    is_wanted: impl Fn(&Ends) -> bool,
) -> Result<Vec<Candidate>> {
    let is_peer = |address: IpAddr| {
        peers.is_none_or(|peers| peers.contains(&address)) && topology.is_outside(address)
    };
    let (mut candidates, mut redirected) = (Vec::new(), HashMap::new());
    if through_nat {
        let dumped = conntrack::dump(|conntrack::Flow { ends, translated, .. }| {
            if !is_peer(ends.client().ip()) {
                return;
            }
            let server = translated.server().ip();
            let containers = topology.containers_with(server).filter(|_| is_wanted(&ends));
            let homes = containers.cloned().map(Home::Container);
            candidates.extend(homes.map(|home| Candidate { ends, translated, home }));
            if ends != translated && topology.is_own(server) {
                redirected.insert(translated, ends);
            }
        });
        dumped.context("cannot list the tracked connections")?;
    }
    let listed = diag::connections(peers, |translated, socket| {
        let ends = redirected.get(&translated).copied().unwrap_or(translated);
        if is_peer(ends.client().ip()) && is_wanted(&ends) {
            candidates.push(Candidate { ends, translated, home: Home::Host(socket) });
        }
    });
    listed.context("cannot list the TCP sockets, which takes the tcp_diag module")?;
    let mut is_elsewhere = HashMap::new();
    candidates.retain(|candidate| {
        let peer = is_elsewhere.entry(candidate.ends.client().ip());
        !*peer.or_insert_with_key(|&peer| topology.is_behind_another_interface(peer))
    });
    Ok(candidates)
}
