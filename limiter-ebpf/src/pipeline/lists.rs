//! The policy's lists, the bans and allowances made by command, and what is exempt from them.
//!
//! Ordering: the agent writes the filter and the trie, then the signals, and the cache's epoch last. A
//! packet that sees only some of a new entry is judged as before it, and the epoch voids a refusal that it
//! caches.

use aya_ebpf::{
    macros::map,
    maps::{Array, LpmTrie, lpm_trie},
};
use limiter_common::{
    bans::{self, Prefix, TrieKey, TrieValue},
    counters::{Counters, Exception, List},
    hash::place,
    ranges::{Class, Listing},
    rule::Slot,
    settings::PacketKind,
};

use crate::{
    raw::{atomic::Word, bounds::opaque, global::global_fn},
    shared::{
        clock,
        maps::{ALLOWANCES, BAN_FILTER, BANNED_PORTS, BANS},
        policy::settings,
        signals::signals,
    },
    stats::count,
    store::budgets::{self, SourceBudget},
    verdict::Verdict,
    wire::packet::Packet,
};

/// For each of the two kinds of exempt ICMP.
const EXEMPT_SOURCES: u32 = 1024;
#[map]
static EXEMPTIONS: Array<SourceBudget> = Array::with_max_entries(2 * EXEMPT_SOURCES, 0);
/// A budget for all sources together, so that forging many of them gains nothing.
#[map]
static EXEMPT_TOTALS: Array<Word> = Array::with_max_entries(2, 0);

/// How many ended entries a lookup sees past. They stay in a trie only while there is no agent.
const MOST_NESTED: u32 = 4;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Listed {
    No,
    /// The source is denied or banned on a dry run. The packet goes on to the rules, but their refusal
    /// must not be cached, since the source's next packet is to be counted here too.
    OnDryRun,
    Decided(Verdict),
}

/// `class` has what the policy's own lists say of the source.
#[inline(always)]
pub fn check(class: &Class, packet: &Packet, counters: &mut Counters) -> Listed {
    if packet.kind.is_unparsed() {
        count::exception(Exception::Unparsed, packet, counters);
    }
    let list = naming(class.listing, packet);
    let is_at_risk = match list {
        Some(list) => list != List::Allow,
        None => !settings().icmp_rules.is_empty() && !class.rules.is_empty(),
    };
    let may_be_exempt = matches!(packet.kind, PacketKind::PathMtuError | PacketKind::OnLink);
    if is_at_risk && may_be_exempt && take_exemption(packet) {
        count::exception(Exception::ExemptIcmp, packet, counters);
        return Listed::Decided(Verdict::Pass);
    }
    let Some(list) = list else { return Listed::No };
    if list != List::Allow && is_agents_own(packet) {
        return Listed::Decided(Verdict::Pass);
    }
    count::listed(list, packet, counters);
    match list {
        List::Allow => Listed::Decided(Verdict::Pass),
        _ if settings().lists_dry_run => Listed::OnDryRun,
        _ => Listed::Decided(Verdict::Listed),
    }
}

#[inline(always)]
fn is_agents_own(packet: &Packet) -> bool {
    let own = signals().own_segments.get();
    own != 0 && packet.kind == PacketKind::Tcp && u64::from(packet.transport[3]) == own
}

/// The list that has the source. Allowing wins over the others.
#[inline(always)]
pub fn naming(configured: Listing, packet: &Packet) -> Option<List> {
    match (configured, commanded(packet)) {
        (Listing::UNLISTED, Listing::UNLISTED) => None,
        (Listing::ALLOWED, _) | (_, Listing::ALLOWED) => Some(List::Allow),
        (Listing::DENIED, _) => Some(List::Deny),
        _ => Some(List::Ban),
    }
}

/// What the bans and allowances made by command say of the source.
#[inline(always)]
fn commanded(packet: &Packet) -> Listing {
    if !packet.kind.shows_source() {
        return if signals().has_bans.get() != 0 { Listing::BANNED } else { Listing::UNLISTED };
    }
    if signals().has_listings[packet.family.index()].get() == 0 {
        return Listing::UNLISTED;
    }
    let region = u32::from(bans::region(packet.source, packet.family));
    let filter = BAN_FILTER.get(region / u64::BITS).map_or(0, Word::get);
    if filter >> (region % u64::BITS) & 1 == 0 { Listing::UNLISTED } else { search_tries(packet) }
}

global_fn!(
    fn search_tries(packet: &Packet) -> Listing {
        let source = Prefix::new(packet.source, packet.family, u128::BITS);
        if holds(&ALLOWANCES, source) {
            Listing::ALLOWED
        } else if holds(&BANS, source) || is_banned_from_port(packet) {
            Listing::BANNED
        } else {
            Listing::UNLISTED
        }
    }
);

#[inline(always)]
fn is_banned_from_port(packet: &Packet) -> bool {
    let mut sets = signals().port_sets.get();
    if sets == 0 || !(packet.kind.shows_port() || packet.kind == PacketKind::HiddenPort) {
        return false;
    } else if packet.kind.shows_port() {
        let index = bans::port_index(packet.port(), packet.kind.is_udp());
        sets &= BANNED_PORTS.get(0).and_then(|ports| ports.get(index)).map_or(0, Word::get);
    }
    for _ in 0..bans::PORT_SETS {
        if sets == 0 {
            break;
        } else if is_in_first_set(packet, sets) {
            return true;
        }
        sets = opaque(sets & (sets - 1));
    }
    false
}

global_fn!(
    fn is_in_first_set(packet: &Packet, sets: u64) -> bool {
        let source = Prefix::new(packet.source, packet.family, u128::BITS);
        holds(&BANS, source.in_set(Slot::of_lowest_bit(sets)))
    }
);

#[inline(always)]
fn holds(trie: &LpmTrie<TrieKey, TrieValue>, source: Prefix) -> bool {
    let [mut bits, rest @ ..]: [u32; 6] = bytemuck::cast(source);
    for _ in 0..MOST_NESTED {
        let Some(entry) = trie.get(lpm_trie::Key::new(bits, rest)) else { return false };
        if entry.ends.0 == u64::MAX || clock::now() < entry.ends {
            return true;
        }
        bits = (entry.bits as u32).wrapping_sub(1);
    }
    false
}

global_fn!(
    fn take_exemption(packet: &Packet) -> bool {
        // Neighbours share one /64, so each counts by its address. Anyone else may own a whole /64.
        let (source, kind) = match packet.kind {
            PacketKind::OnLink => (packet.source, 0),
            _ => (packet.source.network(), 1),
        };
        let (source, now) = (settings().seeds.hash(source, packet.family), clock::now());
        let own = EXEMPTIONS.get(kind * EXEMPT_SOURCES + place(source, EXEMPT_SOURCES));
        let (Some(own), Some(total)) = (own, EXEMPT_TOTALS.get(kind)) else { return false };
        budgets::take(&settings().exempt_icmp, own.claim(source), 1, now)
            && budgets::take(&settings().all_exempt_icmp, total, 1, now)
    }
);
