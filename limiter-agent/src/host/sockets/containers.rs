//! The addresses of this host, and of the network namespaces that a veth joins to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    net::IpAddr,
};

use bytemuck::bytes_of;
use libc::{IFLA_ADDRESS, IFLA_IFNAME, IFLA_LINK, IFLA_LINK_NETNSID, IFLA_TARGET_NETNSID};
use limiter_common::open::NamespaceId;
use netlink_packet_core::parse_string;

use super::routes::{Route, addresses, is_link_local};
use crate::host::netlink::{Netlink, attribute, find, read};

/// The length of an `ifinfomsg`.
const LINK_HEADER: usize = 16;
const IFA_TARGET_NETNSID: u16 = 10;

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Container {
    pub namespace: NamespaceId,
    /// The indexes of the two ends of the link to it.
    pub outer: u32,
    inner: u32,
}

impl Container {
    /// Of its end of the link.
    pub fn mac(&self) -> io::Result<[u8; 6]> {
        let header = [0, self.inner, 0, 0];
        let body = [bytes_of(&header), &attribute(IFLA_TARGET_NETNSID, bytes_of(&self.namespace))];
        let answer = Netlink::route()?.ask(libc::RTM_GETLINK, 0, &body.concat())?;
        let address = answer.get(LINK_HEADER..).and_then(|rest| find(rest, &[IFLA_ADDRESS]));
        Ok(address.and_then(|address| read(address, 0)).unwrap_or_default())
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
        // Each interface with one that gets its packets.
        let mut stacked: Vec<(u32, u32)> = Vec::new();
        netlink.dump(libc::RTM_GETLINK, &[0; LINK_HEADER], |message| {
            let attributes = message.get(LINK_HEADER..).unwrap_or_default();
            let name = find(attributes, &[IFLA_IFNAME]).and_then(|name| parse_string(name).ok());
            let (index, number) = (read(message, 4), |kind| read(find(attributes, &[kind])?, 0));
            stacked.extend(index.zip(number(libc::IFLA_MASTER)));
            stacked.extend(number(IFLA_LINK).filter(|_| behind(message).is_none()).zip(index));
            if name.is_some_and(|name| protected.contains(&name)) {
                topology.protected.extend(index);
                topology.protects_loopback |= read(message, 2) == Some(libc::ARPHRD_LOOPBACK);
            } else if let Some(container) = behind(message) {
                links.entry(container.namespace).or_default().push(container);
            }
        })?;
        while let Some(&(_, upper)) = stacked.iter().find(|(lower, upper)| {
            topology.protected.contains(lower) && !topology.protected.contains(upper)
        }) {
            topology.protected.insert(upper);
        }
        topology.own =
            addresses(&netlink, &[])?.into_iter().map(|(address, _)| address.addr()).collect();
        for (namespace, links) in links {
            // It may have gone since.
            let found = addresses(&netlink, &attribute(IFA_TARGET_NETNSID, bytes_of(&namespace)));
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

fn behind(link: &[u8]) -> Option<Container> {
    let attributes = link.get(LINK_HEADER..)?;
    Some(Container {
        namespace: read(find(attributes, &[IFLA_LINK_NETNSID])?, 0)?,
        outer: read(link, 4)?,
        inner: read(find(attributes, &[IFLA_LINK])?, 0)?,
    })
}
