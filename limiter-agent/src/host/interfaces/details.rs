//! What `ip link` knows of the interfaces.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use anyhow::{Context, Result};
use libc::{IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO};
use limiter_common::open::NamespaceId;
use netlink_packet_core::{Emitable, ParseableParametrized, parse_string};
use netlink_packet_route::{
    RouteNetlinkMessage::GetLink,
    link::{LinkAttribute, LinkFlags, LinkHeader, LinkMessage, LinkXdp, XdpAttached},
};

use crate::host::netlink::{Netlink, attributes, find};

/// The attributes that [`Details::parse`] gives to the crate's parser. The rest are long, and of no use.
const WANTED: [u16; 8] = [
    libc::IFLA_IFNAME,
    libc::IFLA_ADDRESS,
    libc::IFLA_MTU,
    libc::IFLA_MASTER,
    libc::IFLA_LINK,
    libc::IFLA_LINK_NETNSID,
    libc::IFLA_STATS64,
    libc::IFLA_XDP,
];
const IFLA_BR_VLAN_FILTERING: u16 = 7;

#[derive(Clone, Debug, Default)]
pub struct Details {
    pub index: u32,
    pub name: String,
    /// One of the `ARPHRD_` numbers.
    pub hardware_type: u16,
    pub is_up: bool,
    pub mtu: u32,
    /// Such as `veth` or `bond`; hardware has none.
    pub kind: Option<String>,
    pub master: Option<u32>,
    /// All zeros if it has no Ethernet address.
    pub mac: [u8; 6],
    /// The interface that this one is built on, or a veth's peer.
    pub link: Option<u32>,
    /// The namespace of `link`, if that is not this interface's own.
    pub link_namespace: Option<NamespaceId>,
    filters_vlans: bool,
    pub received_packets: u64,
    pub xdp_program: Option<u32>,
    pub xdp_is_generic: bool,
}

impl Details {
    pub fn of(index: u32) -> Result<Self> {
        Self::in_namespace(index, None).context("the kernel would not describe it")
    }

    /// Describes an interface of another `namespace`, or of this one for `None`.
    pub fn in_namespace(index: u32, namespace: Option<NamespaceId>) -> io::Result<Self> {
        let mut request = LinkMessage::default();
        request.header.index = index;
        request.attributes.extend(namespace.map(|id| LinkAttribute::IfNetnsId(id.0)));
        let reply = Netlink::route()?.ask(&GetLink(request), 0)?;
        Self::parse(&reply).ok_or_else(|| io::Error::other("the kernel's answer is too short"))
    }

    /// Describes every interface of this namespace.
    pub fn all() -> io::Result<Vec<Self>> {
        let (mut all, request) = (Vec::new(), GetLink(LinkMessage::default()));
        Netlink::route()?.dump(&request, |message| all.extend(Self::parse(message)))?;
        Ok(all)
    }

    fn parse(message: &[u8]) -> Option<Self> {
        let header = LinkHeader::parse(message).ok()?;
        let rest = &message[header.buffer_len()..];
        // The crate parses IFLA_LINKINFO whole, so one changed bridge option would hide the kind.
        let kind =
            find(rest, &[IFLA_LINKINFO, IFLA_INFO_KIND]).and_then(|it| parse_string(it).ok());
        let filtering = find(rest, &[IFLA_LINKINFO, IFLA_INFO_DATA, IFLA_BR_VLAN_FILTERING]);
        let mut details = Self {
            index: header.index,
            name: format!("interface {}", header.index),
            hardware_type: header.link_layer_type.into(),
            is_up: header.flags.contains(LinkFlags::Up),
            filters_vlans: kind.as_deref() == Some("bridge") && filtering == Some(&[1]),
            kind,
            ..Self::default()
        };
        for attribute in attributes(rest).filter(|it| WANTED.contains(&it.kind())) {
            match LinkAttribute::parse_with_param(&attribute, header.interface_family) {
                Ok(LinkAttribute::IfName(name)) => details.name = name,
                Ok(LinkAttribute::Address(mac)) => details.mac = mac.try_into().unwrap_or_default(),
                Ok(LinkAttribute::Mtu(mtu)) => details.mtu = mtu,
                Ok(LinkAttribute::Controller(index)) => details.master = Some(index),
                Ok(LinkAttribute::Link(index)) => details.link = Some(index),
                Ok(LinkAttribute::LinkNetNsId(id)) => {
                    details.link_namespace = Some(NamespaceId(id))
                }
                Ok(LinkAttribute::Stats64(counts)) => details.received_packets = counts.rx_packets,
                Ok(LinkAttribute::Xdp(xdp)) => {
                    details.xdp_is_generic =
                        xdp.contains(&LinkXdp::Attached(XdpAttached::SocketBuffer));
                    details.xdp_program = xdp.into_iter().find_map(|it| match it {
                        LinkXdp::ProgId(id) => Some(id),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        Some(details)
    }

    /// The interface in this namespace that a VLAN or a macvlan is on. A tunnel has a `link` too, but
    /// that carries the outer packets, which are not the ones that the tunnel receives.
    fn lower(&self) -> Option<u32> {
        let is_stacked = self.is_one_of(&["vlan", "macvlan", "macvtap", "ipvlan", "ipvtap"]);
        self.link.filter(|_| is_stacked && self.link_namespace.is_none())
    }

    pub fn is_one_of(&self, kinds: &[&str]) -> bool {
        self.kind.as_deref().is_some_and(|kind| kinds.contains(&kind))
    }

    /// Whether it is one end of the kind of link that containers have.
    pub fn is_paired(&self) -> bool {
        self.is_one_of(&["veth", "netkit"])
    }

    pub fn is_loopback(&self) -> bool {
        self.hardware_type == libc::ARPHRD_LOOPBACK
    }
}

/// All the interfaces, and how they are stacked.
pub struct Devices {
    all: BTreeMap<u32, Details>,
    /// The VLANs and macvlans on each.
    stacked: BTreeMap<u32, Vec<u32>>,
}

impl Devices {
    pub fn read() -> Result<Self> {
        let all = Details::all().context("cannot list the network interfaces")?;
        let all: BTreeMap<_, _> = all.into_iter().map(|it| (it.index, it)).collect();
        let mut stacked = BTreeMap::<_, Vec<_>>::new();
        for (lower, upper) in all.values().filter_map(|it| Some((it.lower()?, it.index))) {
            stacked.entry(lower).or_default().push(upper);
        }
        Ok(Self { all, stacked })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Details> {
        self.all.values()
    }

    pub fn get(&self, index: u32) -> Option<&Details> {
        self.all.get(&index)
    }

    /// The interfaces that get packets from this one, directly or not: its bond, its VLANs and so on.
    pub fn above(&self, index: u32) -> Vec<&Details> {
        let master = self.get(index).and_then(|own| self.get(own.master?));
        let stacked =
            self.stacked.get(&index).into_iter().flatten().filter_map(|&upper| self.get(upper));
        let direct = master.into_iter().chain(stacked);
        direct.flat_map(|upper| [vec![upper], self.above(upper.index)].concat()).collect()
    }

    /// Whether every packet that `device` gets has come through the `chosen` interfaces.
    pub fn is_fed_by(&self, device: &Details, chosen: &BTreeSet<u32>) -> bool {
        let mut below = self
            .iter()
            .filter(|it| it.master == Some(device.index) || device.lower() == Some(it.index))
            .peekable();
        below.peek().is_some()
            && below.all(|it| chosen.contains(&it.index) || self.is_fed_by(it, chosen))
    }

    /// Whether packets with VLAN tags are expected on it.
    pub fn is_trunk(&self, index: u32) -> bool {
        self.above(index).iter().any(|upper| upper.filters_vlans || upper.is_one_of(&["vlan"]))
    }
}
