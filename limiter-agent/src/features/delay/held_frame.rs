//! A held frame, made ready for the TAP.

use bytemuck::{Pod, Zeroable, bytes_of};
use limiter_common::{
    queue::{Held, Route, weight},
    time::Moment,
};

const ADDRESSES: usize = 12;
const ETHER_TYPES: [[u8; 2]; 2] = [[0x08, 0x00], [0x86, 0xdd]];

/// Tells the kernel what was left to the card, so that it takes the frame back in the same state.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct VirtioHeader {
    needs_checksum: u8,
    merged_kind: u8,
    header_length: u16,
    segment_size: u16,
    checksum_start: u16,
    checksum_offset: u16,
}

impl VirtioHeader {
    /// `shift` is how much has been put in ahead of the IP header.
    fn of(held: &Held, shift: u16) -> Self {
        const TCP_V4: u8 = 1;
        const TCP_V6: u8 = 4;
        const UDP: u8 = 5;
        if held.checksum_offset == 0 {
            return Self::zeroed();
        }
        Self {
            needs_checksum: 1,
            merged_kind: match (held.segment_size, held.is_tcp, held.is_v6) {
                (0, _, _) => 0,
                (_, 0, _) => UDP,
                (_, _, 0) => TCP_V4,
                _ => TCP_V6,
            },
            header_length: if held.segment_size == 0 { 0 } else { held.payload_offset + shift },
            segment_size: held.segment_size,
            checksum_start: held.transport_offset + shift,
            checksum_offset: held.checksum_offset,
        }
    }
}

pub struct HeldFrame {
    pub due: Moment,
    pub route: Route,
    pub weight: u64,
    bytes: Box<[u8]>,
}

impl HeldFrame {
    /// From a record of the ring.
    pub fn new(held: Held, frame: &[u8]) -> Self {
        let frame = &frame[..held.length as usize];
        let (addresses, inserted, rest): (_, &[u8], _) = match frame.split_first_chunk() {
            Some((addresses, rest)) if held.is_l3 == 0 => {
                (*addresses, if held.tag == [0; 4] { &[] } else { &held.tag }, rest)
            }
            _ => ([0; ADDRESSES], &ETHER_TYPES[usize::from(held.is_v6)], frame),
        };
        let shift = ADDRESSES + inserted.len() + rest.len() - frame.len();
        let header = VirtioHeader::of(&held, shift as u16);
        Self {
            due: held.due,
            route: Route { ticket: held.ticket, interface: held.interface, addresses },
            weight: weight(held.length),
            bytes: [bytes_of(&header), &[0; ADDRESSES], inserted, rest].concat().into(),
        }
    }

    /// What to write to the TAP, for the route with this number.
    pub fn by_route(&mut self, number: u32) -> &[u8] {
        self.bytes[size_of::<VirtioHeader>()..][..4].copy_from_slice(&number.to_be_bytes());
        &self.bytes
    }
}
