//! The internet checksum. It comes out the same in either byte order, so words are summed as they lie.

use core::ops::Add;

use super::packet::Packet;

#[derive(Clone, Copy, Default)]
pub struct Sum(pub u64);

impl Sum {
    #[inline(always)]
    pub fn of(words: &[u32]) -> Self {
        Self(words.iter().map(|&word| u64::from(word)).sum())
    }

    /// The same whichever way the packet goes.
    #[inline(always)]
    pub fn of_pseudo_header(packet: &Packet, protocol: u8, length: u32) -> Self {
        let addresses: [u32; 8] = bytemuck::cast([packet.source, packet.destination]);
        Self::of(&addresses) + Self::of(&[u32::from(protocol).to_be(), length.to_be()])
    }

    /// The sum of the same bytes, if they start at `offset` and not at zero.
    #[inline(always)]
    pub fn at(self, offset: u32) -> Self {
        Self(self.0 << (offset % 2 * 8))
    }

    /// What a sender leaves in the checksum's place for the card to complete.
    #[inline(always)]
    pub fn folded(self) -> u16 {
        (0..4).fold(self.0, |sum, _| (sum & 0xffff) + (sum >> 16)) as u16
    }

    #[inline(always)]
    pub fn less(self, other: Self) -> u16 {
        (self + Self((!other.folded()).into())).folded()
    }

    /// As a word whose first half is the checksum.
    #[inline(always)]
    pub fn in_first_half(self) -> u32 {
        u32::from(!self.folded())
    }

    #[inline(always)]
    pub fn in_second_half(self) -> u32 {
        self.in_first_half() << 16
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}
