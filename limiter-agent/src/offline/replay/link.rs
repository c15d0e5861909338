//! What each link type puts before a packet. The numbers and layouts are tcpdump.org's.

use super::{
    capture::Record,
    headers::{ETHERNET_LENGTH, IPV4, IPV6},
};

const TO_GROUP: [u8; 2] = [libc::PACKET_BROADCAST, libc::PACKET_MULTICAST];

#[derive(Clone, Copy, PartialEq)]
pub enum LinkType {
    Ethernet,
    RawIp,
    /// BSD's and macOS's.
    Loopback,
    Ppp,
    PppWithDirection,
    /// These two are of `tcpdump -i any`. Only the second says which interface it was.
    Cooked,
    CookedV2,
    Nflog,
}

#[derive(Default)]
pub struct Unwrapped<'a> {
    /// Zeros if it is nothing that Ethernet would carry.
    pub ether_type: [u8; 2],
    pub payload: &'a [u8],
    pub is_outbound: bool,
    pub is_to_group: bool,
    pub interface: Option<u32>,
}

impl LinkType {
    pub fn of(number: u16) -> Option<Self> {
        Some(match number {
            1 => Self::Ethernet,
            // It has had three numbers, and has one more for each family.
            12 | 14 | 101 | 228 | 229 => Self::RawIp,
            0 | 108 => Self::Loopback,
            9 | 50 => Self::Ppp,
            204 => Self::PppWithDirection,
            113 => Self::Cooked,
            276 => Self::CookedV2,
            239 => Self::Nflog,
            _ => return None,
        })
    }

    /// `None` if the record ends within its link header.
    pub fn unwrap(self, record: &Record) -> Option<Unwrapped<'_>> {
        let data = &record.data[..];
        let typed = |type_at: usize, length: usize| {
            let ether_type = *data.get(type_at..)?.first_chunk()?;
            Some(Unwrapped { ether_type, payload: data.get(length..)?, ..Unwrapped::default() })
        };
        let cooked = |packet, kind: u8| Unwrapped {
            is_outbound: kind == libc::PACKET_OUTGOING,
            is_to_group: TO_GROUP.contains(&kind),
            ..packet
        };
        Some(match self {
            Self::Ethernet => {
                Unwrapped { is_to_group: data.first()? & 1 != 0, ..typed(12, ETHERNET_LENGTH)? }
            }
            Self::RawIp => bare(data)?,
            // Systems differ on IPv6's number and on the byte order, so the packet is asked.
            Self::Loopback => bare(data.get(4..)?)?,
            Self::Ppp => ppp(data)?,
            Self::PppWithDirection => {
                Unwrapped { is_outbound: *data.first()? != 0, ..ppp(&data[1..])? }
            }
            Self::Cooked => cooked(typed(14, 16)?, data[1]),
            Self::CookedV2 => Unwrapped {
                interface: Some(u32::from_be_bytes(*data.get(4..)?.first_chunk()?)),
                ..cooked(typed(0, 20)?, data[10])
            },
            Self::Nflog => nflog(data.get(4..)?, data[0], record.is_big_endian)?,
        })
    }
}

fn bare(payload: &[u8]) -> Option<Unwrapped<'_>> {
    let ether_type = if payload.first()? >> 4 == 6 { IPV6 } else { IPV4 };
    Some(Unwrapped { ether_type, payload, ..Unwrapped::default() })
}

/// The address and control bytes, and the protocol's leading zero, may each be left out.
fn ppp(data: &[u8]) -> Option<Unwrapped<'_>> {
    let data = data.strip_prefix(&[0xff, 0x03]).unwrap_or(data);
    match data.strip_prefix(&[0]).unwrap_or(data).split_first()? {
        (0x21 | 0x57, packet) => bare(packet),
        _ => Some(Unwrapped::default()),
    }
}

/// Its attributes are netlink's, but in the capturing machine's byte order, and may be cut short.
fn nflog(mut attributes: &[u8], family: u8, is_big_endian: bool) -> Option<Unwrapped<'_>> {
    const PACKET_HEADER: u16 = 1;
    const PAYLOAD: u16 = 9;
    const NETDEV: u8 = libc::NFPROTO_NETDEV as u8;
    const ARP: u8 = libc::NFPROTO_ARP as u8;
    let number = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
    // Egress, or else output and postrouting.
    let outbound_hooks = if family == NETDEV { 1..=1 } else { 3..=4 };
    let (mut is_outbound, mut is_ip) = (false, family != ARP);
    while !attributes.is_empty() {
        let (&[a, b, c, d], rest) = attributes.split_first_chunk()?;
        let length = usize::from(number([a, b])).checked_sub(4)?;
        match (number([c, d]), rest) {
            (PACKET_HEADER, &[high, low, hook, ..]) => {
                is_outbound = outbound_hooks.contains(&hook);
                is_ip &= [IPV4, IPV6, [0, 0]].contains(&[high, low]);
            }
            (PAYLOAD, _) if is_ip => {
                return Some(Unwrapped { is_outbound, ..bare(&rest[..length.min(rest.len())])? });
            }
            _ => {}
        }
        attributes = rest.get(length.next_multiple_of(4)..)?;
    }
    Some(Unwrapped::default())
}
