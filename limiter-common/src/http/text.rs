//! What the readers have in common.

/// How far into a segment its request line is read.
pub const WINDOW: u32 = 4096;
pub const MAX_HEADERS: usize = 8;

/// Of a method or a path. Whoever finds a collision only gets their own request charged.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Digest(pub u64);

impl Digest {
    #[inline(always)]
    pub const fn with(self, byte: u8) -> Self {
        let lower = byte.to_ascii_lowercase() as u64;
        Self((self.0 ^ (lower + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
    }

    /// The same in any letter case.
    pub const fn of(text: &str) -> Self {
        let (mut digest, mut rest) = (Self(0), text.as_bytes());
        while let [first, others @ ..] = rest {
            (digest, rest) = (digest.with(*first), others);
        }
        digest
    }
}

/// A header's name, in any letter case. A client can work out a second name with the same [`Digest`], and a proxy
/// would pass that header on. So the length and the last seven bytes must be the same too, which leaves too few
/// bytes to choose from.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct HeaderName {
    digest: Digest,
    /// The length, up to 255, is in the top byte.
    ending: u64,
}

impl HeaderName {
    pub const EMPTY: Self = Self { digest: Digest(0), ending: 0 };

    #[inline(always)]
    pub const fn with(self, byte: u8) -> Self {
        let length = (self.ending >> 56) + 1;
        let last = (self.ending << 16) >> 8 | byte.to_ascii_lowercase() as u64;
        Self { digest: self.digest.with(byte), ending: (length - (length >> 8)) << 56 | last }
    }

    pub const fn of(text: &str) -> Self {
        let (mut name, mut rest) = (Self::EMPTY, text.as_bytes());
        while let [first, others @ ..] = rest {
            (name, rest) = (name.with(*first), others);
        }
        name
    }
}

#[inline(always)]
pub fn hex_digit(byte: u8) -> Option<u8> {
    match byte {
        b'0'..=b'9' => Some(byte - b'0'),
        b'a'..=b'f' | b'A'..=b'F' => Some((byte | 0x20) - b'a' + 10),
        _ => None,
    }
}
