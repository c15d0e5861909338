//! The policy's lists, the bans and allowances made by command, and what is exempt from them.

use aya_ebpf::{
    macros::map,
    maps::{Array, LpmTrie, lpm_trie},
};
use limiter_common::{
    bans::{self, Prefix, TrieValue},
    counters::{Exception, List},
    hash::place,
    ranges::Listing,
    rule::{RuleSet, Slot},
    settings::PacketKind,
};

use super::{context::Context, count, verdict::Verdict};
use crate::{
    clock,
    policy::settings,
    raw::{atomic::Word, bounds::opaque, global::global_fn},
    signals::signals,
    store::budgets::{self, SourceBudget},
    wire::packet::Packet,
};

/// Its key is a [`Prefix`], which starts with its length.
type Trie = LpmTrie<[u32; 5], TrieValue>;

#[map]
static ALLOWANCES: Trie = LpmTrie::with_max_entries(bans::MOST_ENTRIES, 0);
#[map]
static BANS: Trie = LpmTrie::with_max_entries(bans::MOST_ENTRIES, 0);
#[map]
static BAN_FILTER: Array<u64> = Array::with_max_entries(bans::FILTER_WORDS, 0);

/// By port: a bit for each list of banned ports that has it. The agent sizes it.
#[map]
static BANNED_PORTS: Array<u64> = Array::with_max_entries(1, 0);

/// For each of the two kinds of exempt ICMP.
const EXEMPT_SOURCES: u32 = 1024;
#[map]
static EXEMPTIONS: Array<SourceBudget> = Array::with_max_entries(2 * EXEMPT_SOURCES, 0);
/// So that forged sources cannot raise the total.
#[map]
static EXEMPT_TOTALS: Array<Word> = Array::with_max_entries(2, 0);

/// How many ended entries a lookup sees past. They stay in a trie only while there is no agent.
const MOST_NESTED: u32 = 4;

/// `configured` is what the policy's own lists say.
#[inline(always)]
pub fn check(configured: Listing, context: &mut Context) -> Verdict {
    if context.packet.kind.is_unparsed() {
        count::exception(Exception::Unparsed, context);
    }
    let Some(list) = naming(configured, &context.packet) else { return Verdict::Undecided };
    let may_be_exempt =
        matches!(context.packet.kind, PacketKind::PathMtuError | PacketKind::OnLink);
    if list != List::Allow && may_be_exempt && take_exemption(&context.packet) {
        count::exception(Exception::ExemptIcmp, context);
        return Verdict::Exempt;
    }
    count::listed(list, context);
    // On a dry run it goes on to the rules, but the next one must be counted here too.
    context.probe.rule = RuleSet::NONE;
    match list {
        List::Allow => Verdict::Allowed,
        _ if settings().lists_dry_run => Verdict::Undecided,
        _ => Verdict::Listed,
    }
}

#[inline(always)]
pub fn naming(configured: Listing, packet: &Packet) -> Option<List> {
    match (configured, commanded(packet)) {
        (Listing::UNLISTED, Listing::UNLISTED) => None,
        (Listing::ALLOWED, _) | (_, Listing::ALLOWED) => Some(List::Allow),
        (Listing::DENIED, _) => Some(List::Deny),
        _ => Some(List::Ban),
    }
}

#[inline(always)]
fn commanded(packet: &Packet) -> Listing {
    if !packet.kind.shows_source() {
        return if signals().has_bans.get() != 0 { Listing::BANNED } else { Listing::UNLISTED };
    }
    if signals().has_listings[packet.family.index()].get() == 0 {
        return Listing::UNLISTED;
    }
    let region = u32::from(bans::region(packet.source, packet.family));
    let filter = BAN_FILTER.get(region / u64::BITS).copied().unwrap_or(0);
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
        sets &= BANNED_PORTS.get(packet.port.into()).copied().unwrap_or(0);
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
fn holds(trie: &Trie, source: Prefix) -> bool {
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
        // Neighbours all have one /64, and anyone further away may have all of one.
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
