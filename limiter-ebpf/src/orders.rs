//! The program through which the agent changes buckets. It is attached to nothing; the "packet"
//! of each test run is a list of [`Order`]s.

use aya_ebpf::{bindings::xdp_action::XDP_PASS, macros::xdp, programs::XdpContext};
use limiter_common::{
    meter::State,
    order::{MAX_ORDERS, Operation, Order},
};

use crate::{
    charge::marks,
    raw::{
        frame::{Frame, XdpFrame},
        maps, verified_once,
    },
};

#[xdp]
pub fn limiter_orders(context: XdpContext) -> u32 {
    let frame = XdpFrame(context.ctx);
    for index in 0..MAX_ORDERS {
        let Some(order) = frame.copy((index * size_of::<Order>()) as u32) else { break };
        carry_out(&order);
    }
    XDP_PASS
}

verified_once!(
    fn carry_out(order: &Order) -> u32 {
        match (order.operation, maps::bucket_of(&order.target)) {
            (Operation::VOID_MARKS, _) => marks::void_all(),
            (Operation::SET_HAS_BANS, _) => {
                maps::signals().has_bans.set(order.new);
            }
            (Operation::SET_FLEET_LEASE, _) => {
                maps::signals().fleet_lease_ends.set(order.new);
            }
            (Operation::REPLACE_STATE, Some(bucket)) => {
                bucket.state.compare_and_swap(order.old, order.new);
            }
            (Operation::REPLACE_PENALTY, Some(bucket)) => {
                bucket.penalty_ends.compare_and_swap(order.old, order.new);
            }
            (Operation::REFILL, Some(bucket)) => {
                bucket.state.set(State::FRESH.0);
                bucket.penalty_ends.set(0);
            }
            _ => {}
        }
        0
    }
);
