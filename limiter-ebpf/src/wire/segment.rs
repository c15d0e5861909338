//! Reading a TCP header, and writing one.

use bytemuck::Zeroable;
use network_types::tcp::TcpHdr;

use super::{
    checksum::Sum,
    draft::Draft,
    packet::{Packet, TCP},
};
use crate::raw::frame::Frame;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Segment {
    /// The source's and then the destination's, as on the wire.
    pub ports: u32,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub flags: u8,
}

impl Segment {
    /// `None` if the header is not all within the packet.
    #[inline(always)]
    pub fn read(frame: impl Frame, packet: &Packet) -> Option<Self> {
        let header_length = packet.payload_offset.wrapping_sub(packet.transport_offset);
        if usize::from(header_length) < TcpHdr::LEN || packet.header_length() > packet.length {
            return None;
        }
        let bytes: [u8; 16] = frame.copy(packet.transport_offset.into())?;
        let [ports, sequence, acknowledgement, _]: [u32; 4] = bytemuck::cast(bytes);
        Some(Self {
            ports,
            sequence: u32::from_be(sequence),
            acknowledgement: u32::from_be(acknowledgement),
            flags: bytes[13],
        })
    }

    /// The sequence number that follows it. SYN and FIN count as one each.
    #[inline(always)]
    pub fn end(&self, packet: &Packet) -> u32 {
        let flags = u32::from(self.flags & SYN != 0) + u32::from(self.flags & FIN != 0);
        self.sequence.wrapping_add(packet.payload_length()).wrapping_add(flags)
    }

    /// The reset that a closed port would send.
    #[inline(always)]
    pub fn reset(&self, packet: &Packet) -> Self {
        let ports = self.ports.rotate_left(16);
        if self.flags & ACK != 0 {
            Self { ports, sequence: self.acknowledgement, acknowledgement: 0, flags: RST }
        } else {
            Self { ports, sequence: 0, acknowledgement: self.end(packet), flags: RST | ACK }
        }
    }

    /// Returns the header's length.
    #[inline(always)]
    pub fn write(&self, draft: &mut Draft, packet: &Packet) -> u32 {
        self.write_with(draft, packet, &Stamps::NONE, (0, Sum::default()))
    }

    /// The same for a segment with timestamps, and with data of this length and sum.
    #[inline(always)]
    pub fn write_with(
        &self,
        draft: &mut Draft,
        packet: &Packet,
        stamps: &Stamps,
        (data_length, data): (u32, Sum),
    ) -> u32 {
        let length =
            TcpHdr::LEN as u32 + if stamps.0[0] == 0 { 0 } else { size_of::<Stamps>() as u32 };
        let window = if self.flags & RST == 0 { u8::MAX } else { 0 };
        let mut header = [
            self.ports,
            self.sequence.to_be(),
            self.acknowledgement.to_be(),
            u32::from_ne_bytes([(length as u8 / 4) << 4, self.flags, window, window]),
            0,
        ];
        let pseudo_header = Sum::of_pseudo_header(packet, TCP, length + data_length);
        header[4] = (Sum::of(&header) + Sum::of(&stamps.0) + data + pseudo_header).in_first_half();
        draft.transport[..5].copy_from_slice(&header);
        draft.transport[5..].copy_from_slice(&stamps.0);
        draft.enclose(packet, TCP, length + data_length);
        length
    }
}

/// The timestamp option with its padding, or zeros.
#[derive(Clone, Copy, Zeroable)]
#[repr(transparent)]
pub struct Stamps([u32; 3]);

impl Stamps {
    const NONE: Self = Self([0; 3]);

    /// For a reply. The server's clock is not known here, so it repeats the last time that the
    /// client saw. Every common stack puts the option first.
    #[inline(always)]
    pub fn echoing(frame: impl Frame, packet: &Packet) -> Self {
        const START: u32 = u32::from_ne_bytes([1, 1, 8, 10]);
        let offset = u32::from(packet.transport_offset) + TcpHdr::LEN as u32;
        match frame.copy::<[u8; 12]>(offset).map(bytemuck::cast::<_, [u32; 3]>) {
            Some([START, theirs, ours]) if offset + 12 <= packet.payload_offset.into() => {
                Self([START, ours, theirs])
            }
            _ => Self::NONE,
        }
    }
}
