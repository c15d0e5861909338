//! The bans and allowances made by command.

use limiter_common::{
    bans::{self, Prefix},
    ranges::Listing,
    state::{Address, Family},
};

use crate::{
    parse::Packet,
    raw::{clock, maps, verified_once},
};

/// How many ended entries a lookup sees past. They stay in a trie only while there is no agent.
const MOST_NESTED: u32 = 4;

#[inline(always)]
pub fn listing(packet: &Packet) -> Listing {
    if maps::signals().has_bans.get() == 0 {
        return Listing::UNLISTED;
    }
    core::hint::cold_path();
    let region = u32::from(bans::region(packet.source, packet.family));
    if maps::ban_filter(region / u64::BITS) >> (region % u64::BITS) & 1 == 0 {
        return Listing::UNLISTED;
    }
    let [first, second] = packet.source.0;
    Listing(search_tries(first, second, packet.family.index() as u32).into())
}

verified_once!(
    fn search_tries(first: u64, second: u64, family: u32) -> u32 {
        let family = if family == Family::V4.index() as u32 { Family::V4 } else { Family::V6 };
        let source = Prefix::new(Address([first, second]), family, u128::BITS);
        let listing = if holds(&maps::ALLOWANCES, source) {
            Listing::ALLOWED
        } else if holds(&maps::BANS, source) {
            Listing::BANNED
        } else {
            Listing::UNLISTED
        };
        listing.0 as u32
    }
);

#[inline(always)]
fn holds(trie: &maps::Trie, mut source: Prefix) -> bool {
    for _ in 0..MOST_NESTED {
        let Some(entry) = maps::longest_match(trie, source) else { return false };
        if entry.ends.0 == u64::MAX || clock::now() < entry.ends {
            return true;
        }
        source.bits = (entry.bits as u32).wrapping_sub(1);
    }
    false
}
