//! The kernel's side, as the agent sees it. [`Datapath::load`] gives a handle for each job.
//!
//! Each policy becomes a *generation*: its own programs and read-only maps, which share the maps that
//! hold state. A reload builds the next one completely, and then swaps it into the links.

mod attachment;
mod banned_ports;
mod bans;
mod buckets;
mod clock;
mod counters;
mod declared;
mod delay_queue;
mod encode;
mod folding;
mod generation;
mod heaviest;
mod hook;
mod inject;
mod load;
mod maps;
mod object;
mod open;
mod options;
mod pin;
mod probes;
mod receivers;
mod regulars;
mod resizer;
mod rule_table;
mod rules;
mod samples;
mod shared_buckets;
mod shared_rule;
mod simulator;
mod splices;
mod stats;
mod store;
mod sweeper;
mod sys;
mod transaction;

pub use self::{
    attachment::{Attachment, Link, Links, Placement, Places, Rival},
    bans::{BanMaps, ListKind, Listing},
    buckets::{Buckets, Penalised},
    clock::{now, wait_for_running_programs},
    counters::Counters,
    delay_queue::DelayQueue,
    encode::{
        conn_limit::keys_of,
        keys::{key_label, key_of},
        rules::{cap_id, regulars_id},
    },
    generation::Current,
    heaviest::Names,
    load::Datapath,
    object::Diagnostics,
    open::{Approach, Multipath, OpenTables, OwnSegments, Prober, ServerRecord},
    options::Options,
    pin::{Detached, detach},
    probes::{Feature, missing_features},
    regulars::{RegularMaps, regular_key},
    resizer::{RESIZE_EVERY, Resizer},
    rules::Rules,
    samples::PacketSamples,
    shared_buckets::{SharedBuckets, SharedGuard},
    shared_rule::{BucketName, Digest, SharedRule},
    simulator::{Judgement, Outcome, Ruling, Simulator},
    splices::{Census, Splices, Tender},
    stats::{RuleStats, Stats, failure_name, list_name, verdict_name},
    sweeper::{SWEEP_EVERY, Sweeper},
    sys::Ring,
    transaction::PartlyDone,
};
