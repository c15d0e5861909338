//! One interface that can be protected.

use std::{io, os::unix::net::UnixDatagram};

use anyhow::{Context, Result};
use limiter_policy::{
    ConfigError, Mode,
    text::{Printable, listed, quoted},
};
use rustix::{io::Errno, net::netdevice::name_to_index};

use super::{
    details::Devices,
    ioctl::{self, driver},
};
use crate::host::kernel::{Kernel, has_tcx};

/// What comes before the IP header of a packet that arrives.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Framing {
    Ethernet,
    Ip,
}

impl Framing {
    pub(super) fn of(hardware_type: u16) -> Option<Self> {
        const RAW_IP: u16 = 519;
        match hardware_type {
            libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => Some(Self::Ethernet),
            libc::ARPHRD_NONE
            | libc::ARPHRD_PPP
            | libc::ARPHRD_TUNNEL
            | libc::ARPHRD_SIT
            | RAW_IP => Some(Self::Ip),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub framing: Framing,
}

/// libc's call cannot tell a missing interface from a lack of descriptors.
fn index_of(name: &str) -> io::Result<Option<u32>> {
    match name_to_index(UnixDatagram::unbound()?, name) {
        Err(Errno::NODEV | Errno::INVAL) => Ok(None),
        found => Ok(Some(found?)),
    }
}

impl Interface {
    pub fn is_loopback(&self) -> bool {
        ioctl::hardware_type(&self.name).is_ok_and(|found| found == libc::ARPHRD_LOOPBACK)
    }

    /// The modes to try, in order. If the rules send replies, those that lose them come last.
    pub fn modes(&self, wanted: Mode, sends_replies: bool) -> Vec<Mode> {
        let mut modes = wanted.candidates().to_vec();
        modes.sort_by_cached_key(|&mode| {
            (
                sends_replies && self.loses_replies(mode).is_some(),
                mode != Mode::Tc || !self.prefers_tc(),
            )
        });
        modes
    }

    /// A veth's packets come from a network stack, often as 64 KiB at once. For either XDP mode the kernel must
    /// first cut them up and copy them, which takes two thirds off all bulk TCP there.
    pub fn prefers_tc(&self) -> bool {
        has_tcx() && driver(&self.name).is_ok_and(|driver| driver == "veth")
    }

    /// Why a reply may not leave it in `mode`, with the remedy.
    pub fn loses_replies(&self, mode: Mode) -> Option<String> {
        let name = Printable(&self.name);
        match (mode, &*driver(&self.name).unwrap_or_default()) {
            (Mode::Native, _) if self.hides_tags() => Some(format!(
                "in native mode they would leave this VLAN trunk untagged, since the card strips the tags. To \
                 keep native mode, run `ethtool -K {name} rxvlan off`; otherwise use --mode {}",
                Kernel::effective().driverless_mode()
            )),
            (Mode::Native, "veth") => Some(format!(
                "a veth loses them in native mode unless its peer has GRO on. To keep native mode, run \
                 `ethtool -K PEER gro on` and give --mode native; otherwise use --mode {}",
                Kernel::effective().driverless_mode()
            )),
            (Mode::Native | Mode::Generic, "wireguard") => {
                Some("WireGuard loses them in the XDP modes; use --mode tc".to_owned())
            }
            _ => None,
        }
    }

    fn hides_tags(&self) -> bool {
        ioctl::strips_tags(&self.name).unwrap_or(false)
            && Devices::read().is_ok_and(|devices| devices.is_trunk(self.index))
    }

    /// True if it cannot be asked.
    pub fn still_has_its_name(&self) -> bool {
        index_of(&self.name).map_or(true, |found| found == Some(self.index))
    }

    pub fn find(name: &str) -> Result<Option<Self>> {
        let inspecting = || format!("cannot inspect {}", Printable(name));
        let Some(index) = index_of(name).with_context(inspecting)? else { return Ok(None) };
        let kind = ioctl::hardware_type(name).with_context(inspecting)?;
        // Misreading its packets would limit nothing, and say nothing.
        let framing = Framing::of(kind).with_context(|| {
            format!("{name} has link type {kind}, and only Ethernet and plain IP links can be read")
        })?;
        Ok(Some(Self { name: name.to_owned(), index, framing }))
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::find(name)?.ok_or_else(|| ConfigError::new(absence(name)).into())
    }
}

/// Says that `spec` stands for nothing, and what there is.
pub fn absence(spec: &str) -> String {
    let known = Devices::read().map(|devices| {
        format!("; use {}", listed(devices.iter().map(|known| Printable(&known.name)), "or"))
    });
    format!("there is no interface {}{}", quoted(spec), known.unwrap_or_default())
}
