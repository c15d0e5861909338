//! The program through which the agent settles shared buckets. It is attached to nothing; the
//! "packet" of each test run is a list of [`Settlement`]s, which it answers in place.

use aya_ebpf::{bindings::xdp_action::XDP_PASS, macros::xdp, programs::XdpContext};
use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use limiter_common::{
    fleet::{MAX_SETTLEMENTS, Settlement, Step, units_in},
    meter::State,
    state::Bucket,
    time::Moment,
};

use crate::{
    charge::marks,
    raw::{
        clock,
        frame::{Frame, XdpFrame},
        maps::{self, LiveBucket},
        rewrite::Rewrite,
        verified_once,
    },
};

/// A swap fails only if a packet was admitted meanwhile, and that key is settled again anyway.
const SWAP_ATTEMPTS: u32 = 4;

#[xdp]
pub fn limiter_settle(context: XdpContext) -> u32 {
    const SIZE: u32 = size_of::<Settlement>() as u32;
    let frame = XdpFrame(context.ctx);
    let mut settlement = Settlement::zeroed();
    for index in 0..MAX_SETTLEMENTS as u32 {
        if !frame.load(index * SIZE, SIZE, bytes_of_mut(&mut settlement)) {
            break;
        }
        settle(&mut settlement);
        frame.store(index * SIZE, SIZE, bytes_of(&settlement));
    }
    XDP_PASS
}

verified_once!(
    fn settle(settlement: &mut Settlement) -> u32 {
        match (settlement.step, maps::bucket_of(&settlement.target)) {
            (Step::COLLECT, Some(bucket)) => collect(bucket, settlement),
            (Step::RAISE, Some(bucket)) => raise(bucket, settlement),
            (Step::RAISE, None) => make(settlement),
            _ => {}
        }
        0
    }
);

/// The state is read last, so that it includes every unit that is collected.
#[inline(always)]
fn collect(bucket: &LiveBucket, settlement: &mut Settlement) {
    settlement.unsettled = bucket.unsettled.swap(0);
    settlement.state = State(bucket.state.get());
    settlement.penalty_ends = Moment(bucket.penalty_ends.get());
}

#[inline(always)]
fn make(settlement: &mut Settlement) {
    let Settlement { state, penalty_ends, .. } = *settlement;
    if maps::add_bucket(&settlement.target.key, &Bucket { state, penalty_ends, unsettled: 0 }) {
        settlement.step = Step::MADE;
    } else if let Some(winner) = maps::bucket(&settlement.target.key) {
        raise(winner, settlement);
    } else {
        settlement.step = Step::FAILED;
    }
}

#[inline(always)]
fn raise(bucket: &LiveBucket, settlement: &Settlement) {
    if settlement.penalty_ends.0 > bucket.penalty_ends.get() {
        bucket.penalty_ends.set(settlement.penalty_ends.0);
    }
    let (meter, now) = (&settlement.meter, clock::now());
    for _ in 0..SWAP_ATTEMPTS {
        let local = State(bucket.state.get());
        let merged = meter.merge(local, settlement.state, units_in(bucket.unsettled.get()), now);
        if bucket.state.compare_and_swap(local.0, merged.0) == local.0 {
            if meter.parts(merged).0 < meter.parts(local).0 {
                // A mark may refuse the key until the end that its window no longer has.
                marks::void_all();
            }
            return;
        }
    }
}
