//! The program through which the agent reads and changes buckets. It is attached to nothing; the
//! "packet" of each test run is a list of [`Command`]s, which it answers in place.

use aya_ebpf::{bindings::xdp_action::XDP_PASS, macros::xdp, programs::XdpContext};
use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use limiter_common::{
    command::{Command, MAX_COMMANDS, Operation},
    fleet::units_in,
    meter::State,
    state::Bucket,
};

use crate::{
    raw::{frame::Frame, global::global_fn, xdp::XdpFrame},
    shared::{clock, maps::LiveBucket, signals},
    store::{
        self,
        table::{self, Added},
    },
};

/// A swap fails only if a packet was admitted meanwhile, and that key is synced again anyway.
const SWAP_ATTEMPTS: u32 = 4;

#[xdp]
pub fn limiter_control(frame: XdpContext) -> u32 {
    const SIZE: u32 = size_of::<Command>() as u32;
    let (frame, mut command) = (XdpFrame::from(frame), Command::zeroed());
    for offset in (0..MAX_COMMANDS as u32).map(|index| index * SIZE) {
        if !frame.load(offset, SIZE, bytes_of_mut(&mut command)) {
            break;
        }
        // Once more at the end, in case a packet added the key first.
        if !(execute(&mut command) || add(&command) || execute(&mut command)) {
            command.operation = Operation::FAILED;
        }
        frame.store(offset, SIZE, bytes_of(&command));
    }
    XDP_PASS
}

global_fn!(
    fn execute(command: &mut Command) -> bool {
        let Some(entry) = store::find_target(&command.target, command.salt) else { return false };
        let bucket = entry.bucket;
        match command.operation {
            Operation::READ => command.bucket = bucket.get(),
            Operation::COLLECT => {
                // The state is read last, so that it includes every unit that is collected.
                let unsynced = bucket.unsynced.swap(0);
                command.bucket = Bucket { unsynced, ..bucket.get() };
            }
            Operation::RAISE => raise(bucket, command),
            Operation::REFILL => {
                bucket.state.set(State::FRESH.0);
                bucket.refusal_ends.set(0);
            }
            Operation::REPLACE_STATE => {
                bucket.state.compare_and_swap(command.expected, command.bucket.state.0);
            }
            Operation::REPLACE_PENALTY => {
                bucket
                    .refusal_ends
                    .compare_and_swap(command.expected, command.bucket.refusal_ends.0);
            }
            Operation::EVICT => {
                let is_unchanged = bucket.state.get() == command.bucket.state.0
                    && bucket.refusal_ends.get() == command.bucket.refusal_ends.0;
                return is_unchanged && table::evict(&command.target.key);
            }
            _ => {}
        }
        if entry.is_on_probation {
            table::rank_anew(&command.target.key, command.salt);
        }
        true
    }
);

global_fn!(
    fn add(command: &Command) -> bool {
        let Command { operation, target, salt, bucket, .. } = command;
        matches!(*operation, Operation::ADD | Operation::RAISE)
            && table::add(&target.key, *salt, *bucket, clock::now(), false) != Added::No
    }
);

#[inline(always)]
fn raise(bucket: &LiveBucket, Command { meter, bucket: fleet, .. }: &Command) {
    if fleet.refusal_ends.0 > bucket.refusal_ends.get() {
        bucket.refusal_ends.set(fleet.refusal_ends.0);
    }
    let now = clock::now();
    for _ in 0..SWAP_ATTEMPTS {
        let local = State(bucket.state.get());
        let merged = meter.merge(local, fleet.state, units_in(bucket.unsynced.get()), now);
        if bucket.state.compare_and_swap(local.0, merged.0) == local.0 {
            if meter.parts(merged).0 < meter.parts(local).0 {
                // The cache may refuse the key until the end that its window no longer has.
                signals::invalidate_cache();
            }
            return;
        }
    }
}
