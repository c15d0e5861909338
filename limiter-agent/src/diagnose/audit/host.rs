//! The host's interfaces, addresses and routes.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use limiter_policy::{Mode, text::Printable};

use super::nat::{self, Forward};
use crate::host::{
    interfaces::{Details, Devices, Interface},
    sockets::{self, Route},
};

/// Anycast addresses that no host has a route of its own for. Nothing is sent to them.
const FAR_AWAY: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 88, 99, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 3, 0, 0, 0, 0, 0, 1)),
];

pub struct Host {
    pub(super) devices: Devices,
    /// Indexes, with the mode if it is known yet.
    pub(super) protected: Vec<(u32, Mode)>,
    /// Those, and the interfaces that get their packets.
    pub(super) covered: BTreeSet<u32>,
    /// Each with its subnet's length, and its interface's index.
    pub(super) addresses: Vec<(IpNet, u32)>,
    forwards: OnceCell<BTreeSet<Forward>>,
}

impl Host {
    pub fn read<'a>(protected: impl IntoIterator<Item = (&'a Interface, Mode)>) -> Result<Self> {
        let devices = Devices::read()?;
        let protected: Vec<_> = protected.into_iter().map(|(it, mode)| (it.index, mode)).collect();
        let with_uppers = |&(index, _): &(u32, Mode)| {
            devices.above(index).into_iter().map(|upper| upper.index).chain([index])
        };
        Ok(Self {
            covered: protected.iter().flat_map(with_uppers).collect(),
            addresses: sockets::own_addresses().context("cannot list the host's addresses")?,
            devices,
            protected,
            forwards: OnceCell::new(),
        })
    }

    pub(super) fn protected(&self) -> impl Iterator<Item = (&Details, Mode)> {
        self.protected.iter().filter_map(|&(index, mode)| Some((self.devices.get(index)?, mode)))
    }

    /// Safe to print.
    pub(super) fn name(&self, index: u32) -> String {
        self.devices.get(index).map_or_else(String::new, |it| Printable(&it.name).to_string())
    }

    pub(super) fn is_own(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses.iter().any(|(own, _)| own.addr() == address)
    }

    /// The default routes through `interface`, or else those that are preferred.
    pub(super) fn default_routes(interface: Option<u32>) -> impl Iterator<Item = Route> {
        FAR_AWAY.into_iter().filter_map(move |address| Route::to(address, interface))
    }

    /// False only where its packets plainly come by an interface that is not protected.
    pub(super) fn may_meet(&self, source: IpAddr) -> bool {
        let route = Route::to(source, None)
            .filter(|route| route.length > 0 && !sockets::is_link_local(source));
        if self.is_own(source) {
            self.protected().any(|(device, _)| device.is_loopback())
        } else {
            self.protected.is_empty() || route.is_none_or(|it| self.covered.contains(&it.interface))
        }
    }

    pub(super) fn forwards(&self) -> &BTreeSet<Forward> {
        self.forwards.get_or_init(|| nat::forwards(|address| self.is_own(address)))
    }
}
