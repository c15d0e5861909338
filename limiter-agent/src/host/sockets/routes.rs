//! Addresses and routes, as `ip address` and `ip route get` give them.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use limiter_common::open::NamespaceId;
use netlink_packet_core::{Emitable, Parseable, parse_ip, parse_u32};
use netlink_packet_route::{
    AddressFamily,
    RouteNetlinkMessage::{GetAddress, GetRoute},
    address::{AddressAttribute, AddressHeader, AddressMessage},
    route::{RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteType},
};

use crate::host::netlink::{Netlink, find};

/// Such an address has a route on every interface.
pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// This host's addresses, each with its subnet's length and its interface's index.
pub fn own_addresses() -> io::Result<Vec<(IpNet, u32)>> {
    addresses(&Netlink::route()?, None)
}

/// The addresses of another `namespace`, or of this one for `None`.
pub(super) fn addresses(
    netlink: &Netlink,
    namespace: Option<NamespaceId>,
) -> io::Result<Vec<(IpNet, u32)>> {
    let parse = |message: &[u8]| {
        let header = AddressHeader::parse(message).ok()?;
        let rest = &message[header.buffer_len()..];
        // On a point-to-point link, IFA_ADDRESS is the peer's.
        let address = find(rest, &[libc::IFA_LOCAL]).or(find(rest, &[libc::IFA_ADDRESS]))?;
        Some((IpNet::new(parse_ip(address).ok()?, header.prefix_len).ok()?, header.index))
    };
    let (mut found, mut request) = (Vec::new(), AddressMessage::default());
    request.attributes.extend(namespace.map(|id| AddressAttribute::TargetNetNsId(id.0)));
    netlink.dump(&GetAddress(request), |message| found.extend(parse(message)))?;
    Ok(found)
}

/// The routes of every table that lead to other networks: each destination, with each interface that it may use.
pub fn ways_out() -> io::Result<Vec<(IpNet, u32)>> {
    let parse = |message: &[u8]| {
        let route =
            RouteMessage::parse(message).ok().filter(|it| it.header.kind == RouteType::Unicast)?;
        let mut destination = match route.header.address_family {
            AddressFamily::Inet => IpAddr::from([0; 4]),
            AddressFamily::Inet6 => IpAddr::from([0; 16]),
            _ => return None,
        };
        let length = route.header.destination_prefix_length;
        let (mut interfaces, mut leads_on) = (Vec::new(), length == 0);
        for attribute in route.attributes {
            match attribute {
                RouteAttribute::Destination(RouteAddress::Inet(address)) => {
                    destination = address.into()
                }
                RouteAttribute::Destination(RouteAddress::Inet6(address)) => {
                    destination = address.into()
                }
                RouteAttribute::Oif(index) => interfaces.push(index),
                RouteAttribute::Gateway(_) | RouteAttribute::Via(_) => leads_on = true,
                RouteAttribute::MultiPath(hops) => {
                    leads_on = true;
                    interfaces.extend(hops.iter().map(|hop| hop.interface_index));
                }
                _ => {}
            }
        }
        let destination = IpNet::new(destination, length).ok().filter(|_| leads_on)?;
        Some(interfaces.into_iter().map(move |index| (destination, index)))
    };
    let mut found = Vec::new();
    Netlink::route()?.dump(&GetRoute(RouteMessage::default()), |message| {
        found.extend(parse(message).into_iter().flatten())
    })?;
    Ok(found)
}

pub struct Route {
    /// The length of its prefix: zero for a default route.
    pub length: u8,
    pub interface: u32,
    pub gateway: Option<IpAddr>,
}

impl Route {
    /// The route that a packet to `address` would take. With `through`, only that interface's count.
    pub fn to(address: IpAddr, through: Option<u32>) -> Option<Self> {
        let mut request = RouteMessage::default();
        (request.header.address_family, request.header.destination_prefix_length) = match address {
            IpAddr::V4(_) => (AddressFamily::Inet, 32),
            IpAddr::V6(_) => (AddressFamily::Inet6, 128),
        };
        request.attributes.push(RouteAttribute::Destination(address.into()));
        request.attributes.extend(through.map(RouteAttribute::Oif));
        let netlink = Netlink::route().ok()?;
        // The first reply has the next hop that the kernel chose. The second is the table's entry, which
        // has the prefix length, but may list several next hops.
        let chosen = netlink.ask(&GetRoute(request.clone()), 0).ok()?;
        request.header.flags = RouteFlags::FibMatch;
        let entry = RouteHeader::parse(&netlink.ask(&GetRoute(request), 0).ok()?).ok()?;
        let hop = chosen.get(entry.buffer_len()..)?;
        Some(Self {
            length: entry.destination_prefix_length,
            interface: parse_u32(find(hop, &[libc::RTA_OIF])?).ok()?,
            gateway: find(hop, &[libc::RTA_GATEWAY]).and_then(|it| parse_ip(it).ok()),
        })
    }
}
