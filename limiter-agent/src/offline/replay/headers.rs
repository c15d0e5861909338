//! How much of a frame the kernel program reads. It alone decides what the headers mean.

pub const ETHERNET_LENGTH: usize = 14;
pub const IPV4: [u8; 2] = [0x08, 0x00];
pub const IPV6: [u8; 2] = [0x86, 0xdd];
const VLAN_TAGS: [[u8; 2]; 3] = [[0x81, 0x00], [0x88, 0xa8], [0x91, 0x00]];
const IPV4_LENGTH: usize = 20;
const IPV6_LENGTH: usize = 40;

// The kernel program looks no further.
const MOST_VLAN_TAGS: usize = 16;
const MOST_EXTENSION_HEADERS: usize = 8;

/// The type of what follows the VLAN tags, and where it starts.
fn network_layer(frame: &[u8]) -> Option<([u8; 2], usize)> {
    let type_before = |start: usize| frame.get(start - 2..)?.first_chunk().copied();
    let mut start = ETHERNET_LENGTH;
    for _ in 0..MOST_VLAN_TAGS {
        if VLAN_TAGS.contains(&type_before(start)?) {
            start += 4;
        }
    }
    Some((type_before(start)?, start))
}

/// The source port and the destination port of a TCP or UDP packet.
pub fn ports(frame: &[u8]) -> Option<[u16; 2]> {
    let &[a, b, c, d] = frame.get(..reach(frame, false, false)?)?.last_chunk()?;
    Some([[a, b], [c, d]].map(u16::from_be_bytes))
}

/// Where the bytes that decide a verdict end, or `None` if the frame ends first. `needs_openings` if some rule must
/// see TCP's flags, and the first five bytes of QUIC.
pub fn end(frame: &[u8], needs_openings: bool) -> Option<usize> {
    reach(frame, needs_openings, true)
}

/// With neither need, that is the end of the ports.
fn reach(frame: &[u8], needs_openings: bool, needs_udp_length: bool) -> Option<usize> {
    let (ether_type, start) = network_layer(frame)?;
    let (mut protocol, mut offset, mut fragmented) = match ether_type {
        IPV4 => {
            let header: &[u8; IPV4_LENGTH] = frame.get(start..)?.first_chunk()?;
            let fragment = u16::from_be_bytes([header[6], header[7]]);
            if fragment & 0x1fff != 0 {
                return Some(start + IPV4_LENGTH);
            }
            (header[9], start + 4 * usize::from(header[0] & 0xf), fragment & 0x2000 != 0)
        }
        IPV6 => (frame.get(start..start + IPV6_LENGTH)?[6], start + IPV6_LENGTH, false),
        _ => return Some(start),
    };
    for _ in 0..MOST_EXTENSION_HEADERS {
        let kind = i32::from(protocol);
        match kind {
            libc::IPPROTO_AH => {}
            libc::IPPROTO_HOPOPTS
            | libc::IPPROTO_ROUTING
            | libc::IPPROTO_FRAGMENT
            | libc::IPPROTO_DSTOPTS
                if ether_type == IPV6 => {}
            _ => break,
        }
        let &[next, length, high, low] = frame.get(offset..)?.first_chunk()?;
        offset += match kind {
            libc::IPPROTO_FRAGMENT if u16::from_be_bytes([high, low]) >> 3 != 0 => {
                return Some(offset + 4);
            }
            libc::IPPROTO_FRAGMENT => 8,
            libc::IPPROTO_AH => (usize::from(length) + 2) * 4,
            _ => (usize::from(length) + 1) * 8,
        };
        fragmented |= kind == libc::IPPROTO_FRAGMENT;
        protocol = next;
    }
    offset += match i32::from(protocol) {
        libc::IPPROTO_TCP if needs_openings => 14,
        libc::IPPROTO_UDP if needs_openings => 13,
        libc::IPPROTO_UDP if fragmented && needs_udp_length => 8,
        libc::IPPROTO_TCP | libc::IPPROTO_UDP => 4,
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => 2,
        _ => 0,
    };
    (offset <= frame.len()).then_some(offset)
}

/// Without any VLAN tags.
pub fn ip_packet(frame: &[u8]) -> Option<&[u8]> {
    let (ether_type, start) = network_layer(frame)?;
    [IPV4, IPV6].contains(&ether_type).then(|| &frame[start..])
}

/// The length of an IP packet that gives its own as zero, as a merged one may.
pub fn unstated_length(frame: &[u8], wire_length: usize) -> Option<u32> {
    let (field, start) = match network_layer(frame)? {
        (IPV4, start) => (start + 2, start),
        (IPV6, start) => (start + 4, start),
        _ => return None,
    };
    (frame.get(field..field + 2)? == [0, 0]).then_some((wire_length - start) as u32)
}
