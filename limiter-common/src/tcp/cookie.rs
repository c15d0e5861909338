//! The SYN cookie (RFC 4987, section 3.6): our sequence number in a SYN-ACK, which only its receiver
//! can acknowledge.
//!
//! From the top: 21 bits of SipHash, the parity of the [`Epoch`], and the client's [`Terms`]. The hash
//! covers the ends, the client's sequence number, the whole epoch and the terms.

use core::hash::Hasher;

use bytemuck::{Pod, Zeroable};
use siphasher::sip::SipHasher24;

use super::{ends::Ends, options::Offer, segment_size};
use crate::time::Moment;

/// The scale of the windows that a challenged client is shown, which allows 8 MiB.
pub const WINDOW_SCALE: u8 = 7;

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

/// A client's [`Offer`]. From the top: five bits of segment size, one of SACK, and four of window scale.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Terms(pub u32);

impl Terms {
    const BITS: u32 = 10;

    #[inline(always)]
    pub fn of(offer: Offer) -> Self {
        let size = segment_size::encode(offer.size_or_default());
        Self(size << 5 | u32::from(offer.permits_sack << 4 | offer.window_scale))
    }

    #[inline(always)]
    pub fn scale(self) -> Option<u8> {
        Offer { window_scale: self.0 as u8 & 0xf, ..Offer::NOTHING }.scale()
    }

    /// What the server is told that the client offered.
    #[inline(always)]
    pub fn offer(self) -> Offer {
        Offer {
            segment_size: segment_size::decode(self.0 >> 5),
            window_scale: self.0 as u8 & 0xf,
            permits_sack: self.0 as u8 >> 4 & 1,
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
        Terms(self.cookie % (1 << Terms::BITS))
    }

    /// The epoch that its cookie is from, if that is `now` or the one before.
    #[inline(always)]
    pub fn epoch(self, now: Epoch) -> Epoch {
        Epoch(now.0 - ((now.0 ^ u64::from(self.cookie >> Terms::BITS)) & 1))
    }
}

/// `client` is the sequence number of the SYN.
#[inline(always)]
pub fn make(secret: [u64; 2], ends: &Ends, client: u32, terms: Terms, epoch: Epoch) -> u32 {
    let mut hasher = SipHasher24::new_with_keys(secret[0], secret[1]);
    let [a, b, c, d, e]: [u64; 5] = bytemuck::cast(*ends);
    let rest = (epoch.0 << Terms::BITS | u64::from(terms.0)) << 32 | u64::from(client);
    [a, b, c, d, e, rest].into_iter().for_each(|word| hasher.write_u64(word));
    ((hasher.finish() as u32) << 1 | epoch.0 as u32 & 1) << Terms::BITS | terms.0
}
