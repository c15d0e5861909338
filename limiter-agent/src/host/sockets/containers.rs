//! The addresses of this host, and of the network namespaces that a veth joins to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    net::IpAddr,
};

use limiter_common::open::NamespaceId;

use super::routes::{Route, addresses, is_link_local};
use crate::host::{interfaces::Details, netlink::Netlink};

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Container {
    pub namespace: NamespaceId,
    /// The indexes of the two ends of the link to it.
    pub outer: u32,
    inner: u32,
}

impl Container {
    /// The container at the other end of `device`, if that end is in another namespace.
    fn behind(device: &Details) -> Option<Self> {
        Some(Self { namespace: device.link_namespace?, outer: device.index, inner: device.link? })
    }

    /// The Ethernet address of the container's end of the link.
    pub fn mac(&self) -> io::Result<[u8; 6]> {
        Ok(Details::in_namespace(self.inner, Some(self.namespace))?.mac)
    }
}

#[derive(Default)]
pub struct Topology {
    own: BTreeSet<IpAddr>,
    /// Separate networks may use the same address.
    containers: BTreeMap<IpAddr, Vec<Container>>,
    protects_loopback: bool,
    /// The protected interfaces, and those that are stacked on them.
    protected: BTreeSet<u32>,
    /// If not, no packet gets to a container or another machine.
    pub forwards: bool,
}

impl Topology {
    /// What lies behind a `protected` interface is the outside.
    pub fn read(protected: &[String]) -> io::Result<Self> {
        let (netlink, mut topology) = (Netlink::route()?, Self::default());
        let mut links = BTreeMap::<NamespaceId, Vec<Container>>::new();
        // Pairs of a lower interface and an upper one that gets its packets.
        let mut stacked: Vec<(u32, u32)> = Vec::new();
        for device in Details::all()? {
            let (index, container) = (device.index, Container::behind(&device));
            stacked.extend(device.master.map(|master| (index, master)));
            stacked.extend(device.link.filter(|_| container.is_none()).map(|lower| (lower, index)));
            if protected.contains(&device.name) {
                topology.protected.insert(index);
                topology.protects_loopback |= device.is_loopback();
            } else if let Some(container) = container {
                links.entry(container.namespace).or_default().push(container);
            }
        }
        while let Some(&(_, upper)) = stacked.iter().find(|(lower, upper)| {
            topology.protected.contains(lower) && !topology.protected.contains(upper)
        }) {
            topology.protected.insert(upper);
        }
        topology.own =
            addresses(&netlink, None)?.into_iter().map(|(address, _)| address.addr()).collect();
        for (namespace, links) in links {
            // The namespace may have gone since the links were listed.
            let found = addresses(&netlink, Some(namespace));
            for (address, index) in found.unwrap_or_default() {
                let address = address.addr();
                let link = links.iter().find(|link| link.inner == index).unwrap_or(&links[0]);
                if !topology.is_own(address) {
                    topology.containers.entry(address).or_default().push(link.clone());
                }
            }
        }
        topology.forwards = ["ipv4/ip_forward", "ipv6/conf/all/forwarding"].iter().any(|key| {
            fs::read_to_string(format!("/proc/sys/net/{key}")).is_ok_and(|on| on.trim() != "0")
        });
        Ok(topology)
    }

    pub fn is_own(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.own.contains(&address)
    }

    /// Whether a route other than the default one leads to it through an unprotected interface.
    pub fn is_behind_another_interface(&self, address: IpAddr) -> bool {
        let route = Route::to(address, None);
        route.is_some_and(|route| route.length > 0 && !self.protected.contains(&route.interface))
            && !(is_link_local(address) || self.is_own(address))
    }

    /// Whether it is neither the host's nor a container's, so that it may come in by a protected interface.
    pub fn is_outside(&self, address: IpAddr) -> bool {
        (self.protects_loopback || !self.is_own(address)) && !self.containers.contains_key(&address)
    }

    pub fn has_containers(&self) -> bool {
        !self.containers.is_empty()
    }

    pub fn containers_with(&self, address: IpAddr) -> impl Iterator<Item = &Container> {
        self.containers.get(&address).into_iter().flatten()
    }

    /// The host's, and then its containers'.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.own.iter().chain(self.containers.keys()).copied()
    }
}
