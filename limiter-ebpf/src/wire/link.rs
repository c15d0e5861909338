//! Ethernet and its VLAN tags, or no link header at all.

use network_types::{
    eth::{EthHdr, EtherType},
    vlan::VlanHdr,
};

use super::reader::Reader;

pub const IPV4: u16 = EtherType::Ipv4 as u16;
pub const IPV6: u16 = EtherType::Ipv6 as u16;
const CUSTOMER_TAG: u16 = EtherType::Ieee8021q as u16;
const SERVICE_TAG: u16 = EtherType::Ieee8021ad as u16;
const OLD_SERVICE_TAG: u16 = EtherType::Ieee8021QinQ1 as u16;

#[inline(always)]
pub fn is_tag(ether_type: u16) -> bool {
    matches!(ether_type, CUSTOMER_TAG | SERVICE_TAG | OLD_SERVICE_TAG)
}

/// The EtherType of what the frame carries, and its offset. It is a tag's if there are too many tags.
#[inline(always)]
pub fn ethernet<R: Reader>(reader: R) -> Option<(u16, u32)> {
    let mut ether_type = reader.read::<EthHdr>(0)?.ether_type;
    let mut offset = EthHdr::LEN as u32;
    for _ in 0..R::MOST_VLAN_TAGS {
        if !is_tag(ether_type) {
            break;
        }
        ether_type = reader.read::<VlanHdr>(offset)?.ether_type;
        offset += VlanHdr::LEN as u32;
    }
    Some((ether_type, offset))
}

/// The same for a frame with no link header, as on tun and WireGuard interfaces.
#[inline(always)]
pub fn by_ip_version(reader: impl Reader) -> Option<(u16, u32)> {
    match reader.read::<[u8; 2]>(0)?[0] >> 4 {
        4 => Some((IPV4, 0)),
        6 => Some((IPV6, 0)),
        _ => None,
    }
}
