//! Rewriting a refused packet into a reply to its sender.

pub mod reject;
mod truncate;

use limiter_common::{counters::Counters, receivers::Receiver, rule::Action};

use crate::{
    facts::Facts,
    matching::keys,
    raw::{frame::Frame, tc::TcFrame},
    shared::{
        maps::RECEIVERS,
        policy::{RuleRef, settings},
    },
    wire::{draft::Draft, packet::Packet},
};

/// Makes the reply that the rule's action asks for. False if the packet gets none.
#[inline(always)]
pub fn answer(
    frame: impl Frame,
    rule: RuleRef,
    facts: &Facts,
    draft: &mut Draft,
    counters: &mut Counters,
) -> bool {
    // A QUIC client ignores an ICMP error, since anyone could have sent it.
    if !settings().answers
        || keys::is_quic_attempt(&rule, &facts.packet)
        || !is_for_this_host(frame, &facts.packet)
    {
        false
    } else {
        match rule.action {
            Action::Truncate if settings().truncates => {
                truncate::truncate(frame, facts, draft, counters)
            }
            // A handshake that finds no room for its splice is reset, whatever the rule's action.
            Action::Reject | Action::Respond | Action::Truncate | Action::Drop => {
                reject::reject(frame, facts, draft, counters)
            }
        }
    }
}

/// Whether this host would take the frame, for itself or to pass it on. No other frame may be answered.
#[inline(always)]
pub fn is_for_this_host(frame: impl Frame, packet: &Packet) -> bool {
    let has = |receiver: Receiver| RECEIVERS.get_ptr(receiver).is_some();
    let Some(destination) = frame.peek::<[u8; 6]>(0).filter(|_| !packet.is_l3) else { return true };
    has(Receiver::new(frame.interface(), destination))
        || !has(Receiver::broadcast(frame.interface()))
}

/// Call it before a reply leaves from a TC hook, so that the outbound splice program leaves it alone.
#[inline(always)]
pub fn mark(frame: TcFrame) {
    if settings().splices {
        frame.mark_as_own();
    }
}
