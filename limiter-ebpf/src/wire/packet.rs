//! What the parser finds out, and every later stage works on.

use bytemuck::Zeroable;
use limiter_common::{
    settings::PacketKind,
    state::{Address, Family},
    tcp::ends::Ends,
};
use network_types::{ip::IpProto, tcp::TcpHdr};

use crate::raw::frame::Frame;

/// Shorter packets are taken to be single without asking for the MTU.
const SMALLEST_USUAL_MTU: u32 = 1280;

pub const TCP: u8 = IpProto::Tcp as u8;
pub const UDP: u8 = IpProto::Udp as u8;
pub const ICMP: u8 = IpProto::Icmp as u8;
pub const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    pub family: Family,
    /// How many packets on the wire this stands for.
    pub segments: u32,
    /// Of the IP packet, by its header.
    pub length: u32,
    /// For a first fragment, the most that it can be after reassembly, and for a later one the least. Otherwise
    /// `length`.
    pub datagram_length: u32,
    /// Where the IP header, the transport header and the payload start in the frame. They are known
    /// only if `kind` shows a port, or is a path-MTU error.
    pub network_offset: u16,
    pub transport_offset: u16,
    pub payload_offset: u16,
    /// The payload of each packet that GRO merged into this one. Zero if none were.
    pub segment_size: u16,
    /// The start of the transport header as on the wire, if `kind` shows a port: 16 bytes of a TCP
    /// header, or only the ports of a UDP header or of a TCP header that is cut off. Then zeros.
    pub transport: [u32; 4],
    pub fragment: Fragment,
    pub kind: PacketKind,
    /// The frame starts with its IP header, as on tun and WireGuard interfaces.
    pub is_l3: bool,
    /// For [`PacketKind::QuicInitial`]: how many of its datagrams have an Initial packet.
    pub initials: u8,
    /// For [`PacketKind::LaterFragment`]: whether its datagram ends with it.
    pub is_last_fragment: bool,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Fragment {
    pub id: u32,
    /// What the IP or fragment header names as next.
    pub protocol: u32,
    /// How far into the datagram's payload it reaches. In a whole packet this is zero, and the other
    /// fields mean nothing.
    pub end: u32,
}

impl Packet {
    /// Starts on a whole IP packet. The parser then either shows its transport header, or hides it.
    #[inline(always)]
    pub fn begin(&mut self, family: Family, length: u32) {
        (self.family, self.segments, self.length, self.datagram_length) =
            (family, 1, length, length);
        self.fragment.end = 0;
    }

    /// For as long as the transport header has not been found.
    #[inline(always)]
    pub fn hide_port(&mut self) {
        (self.network_offset, self.transport_offset) = (0, 0);
        (self.payload_offset, self.segment_size) = (0, 0);
        (self.transport, self.kind) = ([0; 4], PacketKind::HiddenPort);
    }

    /// The destination port. Zero unless `kind` shows one.
    #[inline(always)]
    pub fn port(&self) -> u16 {
        u16::from_be(self.port_on_wire())
    }

    /// The same in network byte order.
    #[inline(always)]
    pub fn port_on_wire(&self) -> u16 {
        bytemuck::cast_ref::<_, [u16; 8]>(&self.transport)[1]
    }

    /// Zero unless `kind` shows a port.
    #[inline(always)]
    pub fn source_port(&self) -> u16 {
        u16::from_be(bytemuck::cast_ref::<_, [u16; 8]>(&self.transport)[0])
    }

    /// [`TCP`] or [`UDP`]. Zero unless `kind` shows a port.
    #[inline(always)]
    pub fn protocol_with_ports(&self) -> u8 {
        match self.kind.shows_port() {
            true if self.is_tcp() => TCP,
            true => UDP,
            false => 0,
        }
    }

    /// Its connection, taking the sender for the client.
    #[inline(always)]
    pub fn ends(&self) -> Ends {
        let Self { source, destination, family, .. } = *self;
        Ends { client: source, server: destination, family, ports: self.transport[0] }
    }

    #[inline(always)]
    pub fn is_tcp(&self) -> bool {
        matches!(self.kind, PacketKind::Tcp | PacketKind::TcpOpening)
    }

    /// Has the rules judge an ACK that brings back our cookie as the SYN that it stands for.
    #[inline(always)]
    pub fn treat_as_syn(&mut self) {
        (self.kind, self.length) = (PacketKind::TcpOpening, self.header_length());
    }

    #[inline(always)]
    pub fn is_fragment(&self) -> bool {
        self.fragment.end != 0
    }

    /// Of the IP and transport headers together.
    #[inline(always)]
    pub fn header_length(&self) -> u32 {
        self.payload_offset.wrapping_sub(self.network_offset).into()
    }

    /// Of a TCP header. It wraps for one that is too short.
    #[inline(always)]
    pub fn options_length(&self) -> u32 {
        self.payload_offset
            .wrapping_sub(self.transport_offset)
            .wrapping_sub(TcpHdr::LEN as u16)
            .into()
    }

    /// For a GRO frame, the payload of all its segments.
    #[inline(always)]
    pub fn payload_length(&self) -> u32 {
        self.length.saturating_sub(self.segments.wrapping_mul(self.header_length()))
    }

    /// The length that a rule's `length` goes by: that of a whole datagram, or of each packet in a GRO frame.
    /// If [`Self::may_be_longer`], it is the least that the datagram can have.
    #[inline(always)]
    pub fn matched_length(&self) -> u16 {
        const FRAGMENT_HEADER: u32 = 8;
        let length = if self.segments > 1 {
            self.header_length() + u32::from(self.segment_size)
        } else if self.is_fragment() {
            let known = if self.hides_length() { self.length } else { self.datagram_length };
            // Reassembly takes IPv6's fragment header out.
            known.wrapping_sub(if self.family == Family::V6 { FRAGMENT_HEADER } else { 0 })
        } else {
            self.datagram_length
        };
        length.min(u16::MAX.into()) as u16
    }

    /// Whether it is a fragment that does not tell where its datagram ends.
    #[inline(always)]
    pub fn may_be_longer(&self) -> bool {
        match self.kind {
            PacketKind::LaterFragment => !self.is_last_fragment,
            _ => self.is_fragment() && self.hides_length(),
        }
    }

    /// Of first fragments, only UDP's have the length of their datagram.
    #[inline(always)]
    fn hides_length(&self) -> bool {
        self.kind != PacketKind::LaterFragment && self.datagram_length == u16::MAX.into()
    }

    /// Counts a GRO frame as the packets that it was on the wire.
    #[inline(always)]
    pub fn count_gro_segments(&mut self, frame: impl Frame) {
        let segment_size = match frame.gso_size() {
            _ if !self.kind.shows_port() => return,
            Some(size) => size,
            None if self.length <= SMALLEST_USUAL_MTU => return,
            // XDP is not told, so this is the largest that the interface could have carried.
            None => {
                frame.mtu_of(frame.interface()).unwrap_or(0).saturating_sub(self.header_length())
            }
        };
        if segment_size > 0 && self.payload_length() > segment_size {
            core::hint::cold_path();
            self.segments = self.payload_length().div_ceil(segment_size);
            self.segment_size = segment_size as u16;
            self.length += (self.segments - 1) * self.header_length();
            self.datagram_length = self.datagram_length.max(self.length);
        }
    }
}

/// Whether the parser looks past a header of this protocol.
#[inline(always)]
pub fn is_extension(family: Family, protocol: u8) -> bool {
    const OF_V6: [IpProto; 4] =
        [IpProto::HopOpt, IpProto::Ipv6Route, IpProto::Ipv6Frag, IpProto::Ipv6Opts];
    protocol == IpProto::Ah as u8
        || (family == Family::V6 && OF_V6.iter().any(|&header| header as u8 == protocol))
}
