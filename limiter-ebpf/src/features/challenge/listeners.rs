//! The segment size (MSS) that each server asks for, from its earlier SYN-ACKs.
//!
//! A cookie goes out before the server has had its say, and an MSS cannot be lowered afterwards. So it names
//! what that address and port asked for before. For one that is unknown, it names the size that all must take.
//!
//! Ordering: a tag and its size are one word. A stale value in the other three can only make a size change
//! early or late, or make the agent's correction of one client needless or missing. Two CPUs that write at
//! once can cause the same on any machine.

use limiter_common::{
    hash::SPREAD,
    state::Address,
    tcp::{LISTENERS as ENTRIES, segment_size},
    time::Span,
};

use crate::{
    raw::atomic::Word,
    shared::{clock, maps::LISTENERS},
};

/// Routes or servers behind one address may differ, so the smallest size stands for this long.
const FIRM_FOR: Span = Span::seconds(600);
/// But not a size below this one. Any client can make Linux ask it for less, by reporting a small path MTU, and
/// must not slow down the others with that.
pub const SMALLEST_FIRM: u16 = 1200;
/// For this long after a size is lowered, cookies that named the former size may still come back.
const COOKIES_RETURN_IN: Span = Span::seconds(15);
const SIZE_BITS: u64 = 0xffff;

/// A listener's place in the table. Two that share a place push each other out, and are then unknown.
pub struct Listener {
    /// Its tag and its size; until when that may not grow; its former size; and until when that matters.
    words: &'static [Word; 4],
    tag: u64,
}

impl Listener {
    #[inline(always)]
    pub fn at(address: Address, port_on_wire: u16) -> Option<Self> {
        let mix = |word: u64| (word ^ word >> 32).wrapping_mul(SPREAD);
        let hash = mix(mix(address.0[0] ^ u64::from(port_on_wire) << 48) ^ address.0[1]);
        let words = LISTENERS.get((hash >> (u64::BITS - ENTRIES.ilog2())) as u32)?;
        Some(Self { words, tag: hash & !SIZE_BITS })
    }

    #[inline(always)]
    fn known_size(&self) -> Option<u16> {
        let size = self.words[0].get() ^ self.tag;
        (size <= SIZE_BITS).then_some(size as u16)
    }

    #[inline(always)]
    pub fn size(&self) -> u16 {
        self.known_size().unwrap_or(segment_size::DEFAULT)
    }

    /// Takes a size that the server may only have copied from its client's SYN, as some do. The server's own is
    /// then at least that.
    #[inline(always)]
    pub fn takes_at_least(&self, size: u16) {
        let [current, firm_until, _, former_until] = self.words;
        match self.known_size() {
            Some(known) if size <= known || clock::coarse_now().0 < firm_until.get() => return,
            Some(_) => {}
            None => [firm_until, former_until].iter().for_each(|word| word.set(0)),
        }
        current.set(self.tag | u64::from(size));
    }

    /// Takes the server's own size. Returns whether a cookie that is still out may have named a larger one.
    #[inline(always)]
    pub fn asks_for(&self, size: u16) -> bool {
        let [current, firm_until, former, former_until] = self.words;
        let (now, named) = (clock::coarse_now(), self.size());
        self.takes_at_least(size);
        if size < named {
            current.set(self.tag | u64::from(size));
            former.set(u64::from(named).max(if now.0 < former_until.get() {
                former.get()
            } else {
                0
            }));
            former_until.set((now + COOKIES_RETURN_IN).0);
        }
        if size == self.size() {
            firm_until.set(if size < SMALLEST_FIRM { 0 } else { (now + FIRM_FOR).0 });
        }
        now.0 < former_until.get() && u64::from(size) < former.get()
    }
}
