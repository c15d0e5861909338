//! Reading a TCP header, and writing one (RFC 9293, section 3.1).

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

/// How the timestamps option starts when it is laid out as RFC 7323, appendix A, suggests.
const TIMESTAMPS: u32 = u32::from_ne_bytes([1, 1, 8, 10]);

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Segment {
    /// The source's and then the destination's, as on the wire.
    pub ports: u32,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub window: u16,
    /// The byte with the header's length, as it was read.
    pub data_offset: u8,
    pub flags: u8,
}

impl Segment {
    /// `None` unless the packet is TCP, and has all of its header.
    #[inline(always)]
    pub fn of(packet: &Packet) -> Option<Self> {
        let [ports, sequence, acknowledgement, rest] = packet.transport;
        let [data_offset, flags, high, low] = rest.to_ne_bytes();
        let is_whole = usize::from(data_offset >> 4) * 4 >= TcpHdr::LEN
            && packet.header_length() <= packet.length;
        is_whole.then(|| Self {
            ports,
            sequence: u32::from_be(sequence),
            acknowledgement: u32::from_be(acknowledgement),
            window: u16::from_be_bytes([high, low]),
            data_offset,
            flags,
        })
    }

    /// The three words after the ports, as on the wire.
    #[inline(always)]
    pub fn numbers(&self) -> [u32; 3] {
        let rest = u32::from(self.data_offset) << 24 | u32::from(self.flags) << 16;
        [self.sequence, self.acknowledgement, rest | u32::from(self.window)].map(u32::to_be)
    }

    #[inline(always)]
    pub fn reply(&self, sequence: u32, acknowledgement: u32, flags: u8, window: u16) -> Self {
        Self {
            ports: self.ports.rotate_left(16),
            sequence,
            acknowledgement,
            window,
            data_offset: 0,
            flags,
        }
    }

    /// The sequence number that follows it. SYN and FIN count as one each (RFC 9293, section 3.4).
    #[inline(always)]
    pub fn end(&self, packet: &Packet) -> u32 {
        let flags = u32::from(self.flags & SYN != 0) + u32::from(self.flags & FIN != 0);
        self.sequence.wrapping_add(packet.payload_length()).wrapping_add(flags)
    }

    /// The reset that a closed port would send (RFC 9293, section 3.10.7.1).
    #[inline(always)]
    pub fn reset(&self, packet: &Packet) -> Self {
        if self.flags & ACK != 0 {
            self.reply(self.acknowledgement, 0, RST, 0)
        } else {
            self.reply(0, self.end(packet), RST | ACK, 0)
        }
    }

    /// Returns the header's length.
    #[inline(always)]
    pub fn write(&self, draft: &mut Draft, packet: &Packet) -> u32 {
        self.write_options(draft, packet, &OptionWords::NONE)
    }

    #[inline(always)]
    pub fn write_options(&self, draft: &mut Draft, packet: &Packet, options: &OptionWords) -> u32 {
        self.write_with(draft, packet, options, (0, Sum::default()))
    }

    /// The same for a segment with data of this length and sum.
    #[inline(always)]
    pub fn write_with(
        &self,
        draft: &mut Draft,
        packet: &Packet,
        options: &OptionWords,
        (data_length, data): (u32, Sum),
    ) -> u32 {
        let words = match options.0 {
            // Only a timestamp can be zero.
            [TIMESTAMPS, ..] => 3,
            words => words.iter().filter(|&&word| word != 0).count(),
        };
        let length = (TcpHdr::LEN + 4 * words) as u32;
        let [sequence, acknowledgement, rest] =
            Self { data_offset: (length as u8 / 4) << 4, ..*self }.numbers();
        let mut header = [self.ports, sequence, acknowledgement, rest, 0];
        let pseudo_header = Sum::of_pseudo_header(packet, TCP, length + data_length);
        header[4] = (Sum::of(&header) + Sum::of(&options.0) + data + pseudo_header).in_first_half();
        draft.transport[..5].copy_from_slice(&header);
        draft.transport[5..].copy_from_slice(&options.0);
        draft.enclose(packet, TCP, length + data_length);
        length
    }
}

/// Options with their padding, and then zeros.
#[derive(Clone, Copy, Zeroable)]
#[repr(transparent)]
pub struct OptionWords(pub [u32; 3]);

impl OptionWords {
    pub const NONE: Self = Self([0; 3]);

    /// Once a connection uses timestamps, every segment must have them (RFC 7323, section 3.2). We do
    /// not know the server's clock, so we repeat the last time that the client saw. Every common stack
    /// puts the option first.
    #[inline(always)]
    pub fn echoing_timestamps(frame: impl Frame, packet: &Packet) -> Self {
        let offset = u32::from(packet.transport_offset) + TcpHdr::LEN as u32;
        match frame.copy::<[u8; 12]>(offset).map(bytemuck::cast::<_, [u32; 3]>) {
            Some([TIMESTAMPS, theirs, ours]) if offset + 12 <= packet.payload_offset.into() => {
                Self([TIMESTAMPS, ours, theirs])
            }
            _ => Self::NONE,
        }
    }
}
