//! Ethernet and its VLAN tags, or no link header at all.

use network_types::{
    eth::{EthHdr, EtherType},
    vlan::VlanHdr,
};

use super::reader::Reader;

const IPV4: u16 = EtherType::Ipv4 as u16;
const IPV6: u16 = EtherType::Ipv6 as u16;
const CUSTOMER_TAG: u16 = EtherType::Ieee8021q as u16;
const SERVICE_TAG: u16 = EtherType::Ieee8021ad as u16;
const OLD_SERVICE_TAG: u16 = EtherType::Ieee8021QinQ1 as u16;

pub enum Payload {
    Ipv4,
    Ipv6,
    MoreTags,
}

/// What the frame carries, and at which offset.
#[inline(always)]
pub fn ethernet<R: Reader>(reader: R) -> Option<(Payload, u32)> {
    let mut ether_type = reader.read::<EthHdr>(0)?.ether_type;
    let mut offset = EthHdr::LEN as u32;
    for _ in 0..R::MOST_VLAN_TAGS {
        if !matches!(ether_type, CUSTOMER_TAG | SERVICE_TAG | OLD_SERVICE_TAG) {
            break;
        }
        ether_type = reader.read::<VlanHdr>(offset)?.ether_type;
        offset += VlanHdr::LEN as u32;
    }
    match ether_type {
        IPV4 => Some((Payload::Ipv4, offset)),
        IPV6 => Some((Payload::Ipv6, offset)),
        CUSTOMER_TAG | SERVICE_TAG | OLD_SERVICE_TAG if R::IS_THOROUGH => {
            Some((Payload::MoreTags, offset))
        }
        _ => None,
    }
}

/// For a frame with no link header, as on tun and WireGuard interfaces.
#[inline(always)]
pub fn by_ip_version(reader: impl Reader) -> Option<Payload> {
    match reader.read::<[u8; 2]>(0)?[0] >> 4 {
        4 => Some(Payload::Ipv4),
        6 => Some(Payload::Ipv6),
        _ => None,
    }
}
