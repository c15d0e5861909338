//! What makes a leaky bucket more than a token bucket: whether an admitted packet waits.

use limiter_common::{
    counters::{Failure, PerCpu},
    meter::State,
    queue::{LONGEST_FRAME, MOST_BYTES, RING_BYTES},
    rule::Rule,
    time::{Moment, Span},
};

use crate::raw::{
    policy::settings,
    queue::{self, LiveQueue},
};

/// Each CPU may be about to add a frame.
const RING_RESERVE: u64 = 16 * LONGEST_FRAME as u64;

#[inline(always)]
pub fn is_leaky(rule: &Rule) -> bool {
    settings().holds && rule.holds
}

/// `None` without an agent to release the packets.
#[inline(always)]
pub fn attended_queue(now: Moment) -> Option<&'static LiveQueue> {
    queue::queue().filter(|queue| now < Moment(queue.lease_ends.get()))
}

/// Asked before the charge, so that this refusal costs the key nothing.
#[inline(always)]
pub fn lacks_room(state: State, now: Moment) -> bool {
    Moment(state.0) > now
        && attended_queue(now).is_some_and(|queue| {
            let left = queue.left.get();
            queue.entered.get().wrapping_sub(left) >= MOST_BYTES
                || queue::bytes_in_ring() >= u64::from(RING_BYTES) - RING_RESERVE
        })
}

/// Sets the packet's due time if it must wait. `before` is its bucket's state ahead of the charge.
#[inline(always)]
pub fn delays(rule: &Rule, before: State, backlog: Span, now: Moment, cpu: &mut PerCpu) -> bool {
    let waits = match attended_queue(now) {
        _ if settings().simulated => backlog > Span::ZERO,
        Some(queue) => backlog > Span::ZERO || would_overtake(queue, rule, before),
        None => {
            cpu.totals.failures[Failure::NotHeld as usize] += u64::from(backlog > Span::ZERO);
            false
        }
    };
    if waits {
        cpu.hold_until = cpu.hold_until.max(now + backlog);
    }
    waits
}

/// Whether the agent is so late that the key's last packet may still be with it.
#[inline(always)]
fn would_overtake(queue: &LiveQueue, rule: &Rule, before: State) -> bool {
    // In the reverse of the order in which the agent changes them.
    let in_ring = if queue::bytes_in_ring() > 0 { queue.drained_at.get() } else { u64::MAX };
    let earliest_unreleased = in_ring.min(queue.next_due.get());
    let last_was_due = before.0.saturating_sub(rule.meter.longest_wait(1).0);
    last_was_due != 0 && last_was_due >= earliest_unreleased
}
