//! The SYN cookie (RFC 4987, section 3.6): our sequence number in a SYN-ACK, which only its receiver
//! can acknowledge.
//!
//! From the top: 23 bits of SipHash, the parity of the [`Epoch`], and the client's [`Terms`]. The hash
//! covers the ends, the client's sequence number, the whole epoch and the terms.

use core::hash::Hasher;

use bytemuck::{Pod, Zeroable};
use siphasher::sip::SipHasher24;

use super::{ends::Ends, options::Offer};
use crate::time::Moment;

/// The scale of the windows that a challenged client is shown, which allows 8 MiB.
pub const WINDOW_SCALE: u8 = 7;

/// What a client's segment size is rounded down to. The first is for any smaller one, too.
const SEGMENT_SIZES: [u16; 8] = [536, 1200, 1300, 1360, 1400, 1440, 1460, 8960];

/// 69 seconds. A cookie is good in its own and the next.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Epoch(pub u64);

impl Epoch {
    /// The first is 2, so that it has one before it and zero can mean none.
    #[inline(always)]
    pub fn at(now: Moment) -> Self {
        Self((now.0 >> 40) + 2)
    }

    /// Whether a cookie from the `earlier` one is still good in this.
    #[inline(always)]
    pub fn honours(self, earlier: Self) -> bool {
        self.0 <= earlier.0 + 1
    }

    #[inline(always)]
    pub fn secret_index(self) -> usize {
        self.0 as usize % SECRETS
    }
}

/// Two are in use and one is next, so the agent can replace the fourth.
pub const SECRETS: usize = 4;

/// It is pinned with the splices.
#[repr(C)]
pub struct Issuer<Word> {
    pub secrets: [[Word; 2]; SECRETS],
    /// The last [`Epoch`] in which a cookie went out.
    pub last_issued: Word,
    /// Until this [`Moment`] the agent removes the splices that are over. Afterwards the kernel does.
    pub lease_ends: Word,
    /// Packets of spliced connections that could not be rewritten, and were dropped.
    pub failures: Word,
}

/// A client's [`Offer`] in a byte.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Terms(pub u8);

impl Terms {
    #[inline(always)]
    pub fn of(offer: Offer) -> Self {
        let size = SEGMENT_SIZES[1..].iter().filter(|&&size| size <= offer.segment_size).count();
        Self((size as u8) << 5 | offer.permits_sack << 4 | offer.window_scale)
    }

    /// What the server is told that the client offered.
    #[inline(always)]
    pub fn offer(self) -> Offer {
        // A table would be a map of its own.
        let [small, large]: [u64; 2] = bytemuck::cast(SEGMENT_SIZES);
        let sizes = if self.0 >> 7 == 0 { small } else { large };
        Offer {
            segment_size: (sizes >> (16 * (self.0 >> 5 & 3))) as u16,
            window_scale: self.0 & 0xf,
            permits_sack: self.0 >> 4 & 1,
        }
    }
}

/// The two first sequence numbers, as the client knows them.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Handshake {
    pub client: u32,
    pub cookie: u32,
}

impl Handshake {
    pub const NONE: Self = Self { client: 0, cookie: 0 };

    #[inline(always)]
    pub fn terms(self) -> Terms {
        Terms(self.cookie as u8)
    }

    /// The epoch that its cookie is from, if that is `now` or the one before.
    #[inline(always)]
    pub fn epoch(self, now: Epoch) -> Epoch {
        Epoch(now.0 - ((now.0 ^ u64::from(self.cookie >> 8)) & 1))
    }
}

/// `client` is the sequence number of the SYN.
#[inline(always)]
pub fn make(secret: [u64; 2], ends: &Ends, client: u32, terms: Terms, epoch: Epoch) -> u32 {
    let mut hasher = SipHasher24::new_with_keys(secret[0], secret[1]);
    let [a, b, c, d, e]: [u64; 5] = bytemuck::cast(*ends);
    let rest = epoch.0 << 40 | u64::from(terms.0) << 32 | u64::from(client);
    [a, b, c, d, e, rest].into_iter().for_each(|word| hasher.write_u64(word));
    (hasher.finish() as u32) << 9 | (epoch.0 as u32 & 1) << 8 | u32::from(terms.0)
}
