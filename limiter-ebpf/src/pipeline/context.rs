//! All that the stages know of the packet in hand. It is in a map, because a whole chain of calls has
//! only 512 bytes of stack.

use aya_ebpf::macros::map;
use bytemuck::Zeroable;
use limiter_common::{
    cache::WorkingSet,
    counters::{Counters, SCRATCH_BYTES},
    heavy::Spot,
    http::{Identity, MAX_HEADERS},
    ranges::Class,
    rule::{RuleSet, Slot},
    state::{Address, Key},
    tcp::{cookie::Handshake, options::Options},
    time::Moment,
};

use crate::{
    clock,
    open::lists::Visit,
    raw::maps::PerCpu,
    store::syns::Syn,
    wire::{draft::Draft, packet::Packet, segment::Segment},
};

#[map]
pub static CONTEXT: PerCpu<Context> = PerCpu::new();

#[derive(Clone, Copy)]
pub struct Hook<F> {
    pub frame: F,
    /// Its frames have no link header.
    pub is_l3: bool,
    pub place: Place,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Place {
    Driver,
    /// Here GRO may have merged frames, and those that were held come by again.
    Stack,
    /// Likewise, in the HTTP program.
    Requests,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Context {
    pub last_hit: LastHit,
    pub working_set: WorkingSet,
    pub probe: Probe,
    /// [`Moment::UNSET`] until a stage needs the fine clock.
    pub now: Moment,
    pub packet: Packet,
    /// All that fit the packet.
    pub matched: RuleSet,
    /// Those that have yet to admit it. After a refusal, the first of them is the one that refused.
    pub rules: RuleSet,
    /// A bit for each group that holds its source.
    pub groups: u64,
    /// Under the first of `rules`.
    pub key: Key,
    pub refused_until: Moment,
    /// The rules that make it wait, and until when.
    pub delayed: RuleSet,
    pub due: Moment,
    /// The values of the headers that rules key by.
    pub identities: [Identity; MAX_HEADERS],
    pub draft: Draft,
    /// The rule that would challenge it, and the handshake that it completes.
    pub challenger: RuleSet,
    pub handshake: Handshake,
    /// Its TCP header, if a challenge has read that.
    pub segment: Segment,
    pub options: Options,
    /// If a rule spares repeats.
    pub syn: Syn,
    /// The rules under whose caps it has a slot, and its connection under the one in hand.
    pub claimed: RuleSet,
    pub visit: Visit,
    /// Last, where the agent finds them.
    pub counters: Counters,
}

/// The cell has a word of its own in front. If this fails, the error gives the new size.
const _: [(); SCRATCH_BYTES] = [(); size_of::<u64>() + core::mem::offset_of!(Context, counters)];

/// Where the packet's refusal would go in the cache. It is made before any list or bucket is read, so
/// an entry that rests on something which changed meanwhile is void from the start.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Probe {
    /// The one rule whose refusal may be cached, if any.
    pub rule: RuleSet,
    pub tag: u64,
    /// Of that rule's cache clock.
    pub reading: u64,
    /// Its own way, counted from the start of the cache.
    pub way: u32,
}

/// The entry of the cache that this CPU used last, in a form that needs no hashing.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct LastHit {
    pub source: Address,
    /// The packet's family, kind, port and cost.
    pub shape: u64,
    pub epoch: u64,
    /// A reading of the rule's cache clock.
    pub until: u64,
    pub slot: Slot,
    pub in_jiffies: bool,
    pub spot: Spot,
    pub key: Key,
}

impl Context {
    #[inline(always)]
    pub fn take_rules(&mut self, class: &Class, rules: RuleSet) {
        (self.matched, self.groups, self.rules) = (class.rules, class.groups, rules);
        (self.delayed, self.due) = (RuleSet::NONE, Moment::UNSET);
        self.claimed = RuleSet::NONE;
    }

    /// One reading serves the whole packet.
    #[inline(always)]
    pub fn now(&mut self) -> Moment {
        if self.now == Moment::UNSET {
            self.now = clock::now();
        }
        self.now
    }
}
