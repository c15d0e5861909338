//! What `ip link` knows of the interfaces.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use netlink_packet_core::{parse_string, parse_u32};

use crate::host::netlink::{Netlink, find, read};

/// The length of an `ifinfomsg`.
const LINK_HEADER: usize = 16;
const IFLA_XDP_ATTACHED: u16 = 2;
const IFLA_XDP_PROG_ID: u16 = 4;
const IFLA_BR_VLAN_FILTERING: u16 = 7;
const XDP_ATTACHED_SKB: u8 = 2;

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
    /// The interface in this namespace that a VLAN or a macvlan is on.
    lower: Option<u32>,
    filters_vlans: bool,
    pub received_packets: u64,
    pub xdp_program: Option<u32>,
    pub xdp_is_generic: bool,
}

impl Details {
    pub fn of(index: u32) -> Result<Self> {
        let question = [0, index, 0, 0];
        let answer = Netlink::route()?
            .ask(libc::RTM_GETLINK, 0, bytemuck::bytes_of(&question))
            .context("the kernel would not describe it")?;
        Self::parse(&answer).context("the kernel's answer is too short")
    }

    fn parse(message: &[u8]) -> Option<Self> {
        let (attributes, index) = (message.get(LINK_HEADER..)?, read(message, 4)?);
        let number = |path: &[u16]| parse_u32(find(attributes, path)?).ok();
        let text = |path: &[u16]| parse_string(find(attributes, path)?).ok();
        let kind = text(&[libc::IFLA_LINKINFO, libc::IFLA_INFO_KIND]);
        let filtering = [libc::IFLA_LINKINFO, libc::IFLA_INFO_DATA, IFLA_BR_VLAN_FILTERING];
        let statistics = find(attributes, &[libc::IFLA_STATS64]);
        let mut details = Self {
            index,
            name: text(&[libc::IFLA_IFNAME]).unwrap_or_else(|| format!("interface {index}")),
            hardware_type: read(message, 2)?,
            is_up: read::<i32>(message, 8)? & libc::IFF_UP != 0,
            mtu: number(&[libc::IFLA_MTU])?,
            filters_vlans: kind.as_deref() == Some("bridge")
                && find(attributes, &filtering) == Some(&[1]),
            kind,
            master: number(&[libc::IFLA_MASTER]),
            lower: None,
            received_packets: statistics.and_then(|counts| read(counts, 0)).unwrap_or(0),
            xdp_program: number(&[libc::IFLA_XDP, IFLA_XDP_PROG_ID]),
            xdp_is_generic: find(attributes, &[libc::IFLA_XDP, IFLA_XDP_ATTACHED])
                == Some(&[XDP_ATTACHED_SKB]),
        };
        // A tunnel's link carries other packets than it does.
        if details.is_one_of(&["vlan", "macvlan", "macvtap", "ipvlan", "ipvtap"]) {
            let is_here = number(&[libc::IFLA_LINK_NETNSID]).is_none();
            details.lower = number(&[libc::IFLA_LINK]).filter(|_| is_here);
        }
        Some(details)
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

/// All of them, and how they are stacked.
pub struct Devices {
    all: BTreeMap<u32, Details>,
    /// The VLANs and macvlans on each.
    stacked: BTreeMap<u32, Vec<u32>>,
}

impl Devices {
    pub fn read() -> Result<Self> {
        let mut all = BTreeMap::<u32, Details>::new();
        let add = |message: &[u8]| all.extend(Details::parse(message).map(|it| (it.index, it)));
        Netlink::route()
            .and_then(|netlink| netlink.dump(libc::RTM_GETLINK, &[0; LINK_HEADER], add))
            .context("cannot list the network interfaces")?;
        let mut stacked = BTreeMap::<_, Vec<_>>::new();
        for (lower, upper) in all.values().filter_map(|it| Some((it.lower?, it.index))) {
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

    /// Those that get packets from it, directly or not.
    pub fn above(&self, index: u32) -> Vec<&Details> {
        let master = self.get(index).and_then(|own| self.get(own.master?));
        let stacked =
            self.stacked.get(&index).into_iter().flatten().filter_map(|&upper| self.get(upper));
        let direct = master.into_iter().chain(stacked);
        direct.flat_map(|upper| [vec![upper], self.above(upper.index)].concat()).collect()
    }

    /// Whether all that it gets has come through the `chosen` interfaces.
    pub fn is_fed_by(&self, device: &Details, chosen: &BTreeSet<u32>) -> bool {
        let mut below = self
            .iter()
            .filter(|it| it.master == Some(device.index) || device.lower == Some(it.index))
            .peekable();
        below.peek().is_some()
            && below.all(|it| chosen.contains(&it.index) || self.is_fed_by(it, chosen))
    }

    /// Whether packets with VLAN tags are expected on it.
    pub fn is_trunk(&self, index: u32) -> bool {
        self.above(index).iter().any(|upper| upper.filters_vlans || upper.is_one_of(&["vlan"]))
    }
}
