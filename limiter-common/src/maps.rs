//! The one declaration of each map that both the kernel and the agent use.
//!
//! Each side gives [`shared_maps!`](crate::shared_maps) a macro of its own. The kernel's makes the maps,
//! and the agent's makes typed names for them, so a wrong name or type fails to compile.
//!
//! Each side also brings its own meaning of the kinds of map, such as `Array`, and of these types:
//!
//! | type | in the kernel | in the agent |
//! |---|---|---|
//! | `Word` | an atomic word | an atomic word, in a map that it maps into its memory |
//! | `CopiedWord` | an atomic word | a plain `u64`, in a map that it reads with system calls |
//! | `LiveBucket` | a [`Bucket`](crate::state::Bucket) of atomic words | a plain one |
//! | `Slots<M>` | an array of maps, each an `M` or absent | the same, which the agent fills while programs run |
//! | `Context` | all that a CPU keeps between packets | the counters, with which that starts |

/// The size of a map that the agent sizes. It stays this small while no rule needs the map.
pub const SIZED_BY_AGENT: u32 = 1;
/// The same for a ring, whose size is in bytes and is at least a page.
pub const RING_SIZED_BY_AGENT: u32 = 4096;

pub const NO_FLAGS: u32 = 0;
/// `BPF_F_NO_PREALLOC`: the map takes memory only for the entries that it has.
pub const ALLOCATED_ON_USE: u32 = 1;
/// `BPF_F_MMAPABLE`. Only such an array starts on a page, and so has its entries on whole cache lines.
pub const MAPPABLE: u32 = 1 << 10;

/// What the declarations name.
pub mod prelude {
    pub use super::{ALLOCATED_ON_USE, MAPPABLE, NO_FLAGS, RING_SIZED_BY_AGENT, SIZED_BY_AGENT};
    pub use crate::{
        bans::{self, TrieKey, TrieValue},
        cache,
        fleet::DirtyKey,
        heavy::HeavyKeys,
        http::{Body, Flow, Head, Response},
        networks::NetworkSet,
        open::{Connection, ConnectionKey, Header, Holder, Sample, Server, ServerKey},
        queue::{Held, Queue, Route},
        quic::{self, Attempt},
        ranges::{Class, Node, RangeV4, RangeV6},
        receivers::Receiver,
        regulars::Sighting,
        rule::{MAX_RULES, RuleSet},
        sampling::PacketSample,
        settings::Frozen,
        simulation::Simulation,
        state::{self, Budget, Extension, Key, Occupancy, ProbationSet, Signals},
        tcp::{cookie::Issuer, ends::Ends, splice::Splice},
        time::Moment,
    };
}

/// Calls the macro `$define` with the list of maps.
#[macro_export]
macro_rules! shared_maps {
    ($define:ident) => {
        $define! {
            /// The settings and rules of one generation.
            POLICY: ReadOnly<Frozen> = section(".rodata.policy");
            /// The words by which the agent steers a running program.
            SIGNALS: Writable<Signals<Word>> = section(".data.signals");
            /// The clock and the rulings of a program that is attached to nothing.
            SIMULATION: Array<Simulation<Word>> = entries(1, MAPPABLE);

            /// The search tree of the IPv4 source ranges that the policy names.
            SOURCES_V4: Array<Node<RangeV4>> = entries(SIZED_BY_AGENT, MAPPABLE);
            SOURCES_V6: Array<Node<RangeV6>> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// The same for destinations.
            TARGETS_V4: Array<Node<RangeV4>> = entries(SIZED_BY_AGENT, MAPPABLE);
            TARGETS_V6: Array<Node<RangeV6>> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// The leaves of those trees: the rules, groups and list of each range.
            CLASSES: Array<Class> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// For each of those, the rules whose `prefer` names it.
            PREFERRED: Array<RuleSet> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// The rules that fit each source port, and each length of a packet.
            BY_SOURCE_PORT: Array<RuleSet> = entries(SIZED_BY_AGENT, NO_FLAGS);
            BY_LENGTH: Array<RuleSet> = entries(SIZED_BY_AGENT, NO_FLAGS);

            /// Each rule's regulars. The values mean nothing.
            REGULARS: HashMap<Key, u8> = entries(SIZED_BY_AGENT, ALLOCATED_ON_USE);
            /// Digests of the sources that have been reported lately. The lowest bit is set for a regular.
            RECENT_SOURCES: Array<Word> = entries(SIZED_BY_AGENT, MAPPABLE);
            SIGHTINGS: Ring<Sighting> = entries(RING_SIZED_BY_AGENT, NO_FLAGS);

            BANS: LpmTrie<TrieKey, TrieValue> = entries(bans::MOST_ENTRIES, NO_FLAGS);
            ALLOWANCES: LpmTrie<TrieKey, TrieValue> = entries(bans::MOST_ENTRIES, NO_FLAGS);
            /// A bit for each region of addresses that has an entry in either trie.
            BAN_FILTER: Array<CopiedWord> = entries(bans::FILTER_WORDS, NO_FLAGS);
            /// For each TCP port and then each UDP port, a bit for each list of banned ports that contains it.
            /// The array is absent until a ban names ports.
            BANNED_PORTS: Slots<Array<CopiedWord>> = entries(1, NO_FLAGS);

            /// Each key's bucket.
            BUCKETS: HashMap<Key, LiveBucket> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// The buckets that `BUCKETS` has no room for, once the table has grown.
            EXTENSIONS: Slots<HashMap<Key, LiveBucket>> = entries(state::EXTENSIONS as u32, NO_FLAGS);
            GROWTH: Array<[Extension<Word>; state::EXTENSIONS]> = entries(1, MAPPABLE);
            /// An earlier agent's buckets, while they are copied to a table of another size or kind.
            FORMER: HashMap<Key, LiveBucket> = entries(1, NO_FLAGS);
            /// The buckets of the keys that found the table full.
            PROBATION: Array<ProbationSet<Word, LiveBucket>> = entries(SIZED_BY_AGENT, MAPPABLE);
            OCCUPANCY: Array<Occupancy<Word>> = entries(1, MAPPABLE);
            /// A Bloom filter of the keys in `BUCKETS`.
            KEY_FILTER: Array<Word> = entries(SIZED_BY_AGENT, MAPPABLE);
            /// The last keys that entered `BUCKETS`. In a flood they are the likeliest to be forged.
            LATECOMERS: Array<[Word; 3]> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// The buckets that belong to no key.
            BUDGETS: Array<Budget<LiveBucket>> = entries(state::BUDGETS, MAPPABLE);
            /// The buckets of `per_network`.
            NETWORKS: Array<NetworkSet<Word>> = entries(SIZED_BY_AGENT, MAPPABLE);
            /// The refusal cache. An entry of the array is one cache line.
            CACHE: Array<[Word; cache::WAYS]> = entries(SIZED_BY_AGENT, MAPPABLE);
            /// The keys that have spent something that the fleet does not know of.
            DIRTY_KEYS: Ring<DirtyKey> = entries(RING_SIZED_BY_AGENT, NO_FLAGS);
            /// Digests of the latest SYNs, by which a retransmission is recognised.
            RECENT_SYNS: Array<Word> = entries(SIZED_BY_AGENT, MAPPABLE);
            /// The QUIC connections that have been admitted lately.
            QUIC_ATTEMPTS: Array<[Attempt<Word>; quic::WAYS]> = entries(SIZED_BY_AGENT, NO_FLAGS);

            /// The keys that each CPU refuses most. Their counts are in its context.
            HEAVY_KEYS: PerCpuArray<HeavyKeys<CopiedWord>> = entries(1, NO_FLAGS);
            PACKET_SAMPLES: Ring<PacketSample> = entries(RING_SIZED_BY_AGENT, NO_FLAGS);

            /// The Ethernet addresses whose frames may be answered. The values mean nothing.
            RECEIVERS: HashMap<Receiver, u8> = entries(SIZED_BY_AGENT, ALLOCATED_ON_USE);

            /// Each connection whose handshake we answered with a cookie.
            SPLICES: HashMap<Ends, Splice<CopiedWord>> = entries(SIZED_BY_AGENT, ALLOCATED_ON_USE);
            /// The handshakes that a rule or the server has refused, until the agent has told their clients.
            REFUSED: HashMap<Ends, Splice<CopiedWord>> = entries(SIZED_BY_AGENT, ALLOCATED_ON_USE);
            /// The segment size that each server's address and port asks for.
            LISTENERS: Array<[Word; 4]> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// The secrets of the cookies.
            ISSUER: Array<Issuer<Word>> = entries(1, MAPPABLE);
            /// Until when each source that has completed a challenge is spared another.
            PROVEN: LruHashMap<Key, Moment> = entries(SIZED_BY_AGENT, NO_FLAGS);

            /// Each connection that counts towards a `max_open`.
            CONNECTIONS: HashMap<ConnectionKey, Connection<CopiedWord>> =
                entries(SIZED_BY_AGENT, ALLOCATED_ON_USE);
            /// The head of each key's list of connections.
            HOLDERS: HashMap<Key, Holder<CopiedWord>> = entries(SIZED_BY_AGENT, ALLOCATED_ON_USE);
            /// Where each server's sockets are.
            SERVERS: HashMap<ServerKey, Server<CopiedWord>> =
                entries(SIZED_BY_AGENT, ALLOCATED_ON_USE);
            OPEN_HEADER: Array<Header<Word>> = entries(1, MAPPABLE);
            /// Connections that the agent is to trace through DNAT.
            SAMPLES: Ring<Sample> = entries(RING_SIZED_BY_AGENT, NO_FLAGS);

            /// Each HTTP connection's last request.
            FLOWS: LruHashMap<Ends, Flow> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// The requests whose header fields go on in a later segment.
            HEADS: LruHashMap<Ends, Head> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// The body of the last request on each connection of a proxy.
            BODIES: LruHashMap<Ends, Body> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// Each rule's HTTP response, by slot.
            RESPONSES: Array<Response> = entries(MAX_RULES as u32, NO_FLAGS);

            /// The frames that a leaky bucket delays. Each follows its `Held`.
            HELD: Ring<Held> = entries(RING_SIZED_BY_AGENT, NO_FLAGS);
            QUEUE: Array<Queue<Word>> = entries(1, MAPPABLE);
            /// Each word is a released frame's ticket, with the number of its copies in the low bits.
            TICKETS: Array<Word> = entries(SIZED_BY_AGENT, NO_FLAGS);
            /// Where each released frame goes.
            ROUTES: Array<Route> = entries(SIZED_BY_AGENT, MAPPABLE);
        }
    };
}

/// Like [`shared_maps!`], for the one map whose value is made of the kernel's own types. The kernel
/// defines it beside those.
#[macro_export]
macro_rules! context_map {
    ($define:ident) => {
        $define! {
            /// Each CPU's working memory and counters.
            CONTEXT: PerCpu<Context> = entries(1, $crate::maps::NO_FLAGS);
        }
    };
}

/// Lets the agent copy these structures to and from maps as plain bytes.
macro_rules! plain_words {
    ($($shared:ty),+) => {$(
        #[expect(unsafe_code, reason = "bytemuck derives nothing for a generic structure")]
        // SAFETY: each is `repr(C)` and has only fields of its `Word`, so it has no padding.
        unsafe impl bytemuck::Pod for $shared {}
    )+};
}
plain_words!(
    crate::open::Connection<u64>,
    crate::open::Holder<u64>,
    crate::open::Server<u64>,
    crate::state::Budget,
    crate::tcp::splice::Splice<u64>
);
