//! Remembering each connection's [`Flow`] from one segment to the next.

use bytemuck::Zeroable;
use limiter_common::http::Flow;

use super::{body, exchange::Exchange};
use crate::{
    raw::{global::global_fn, maps::copy_out},
    shared::{maps::FLOWS, policy::patterns},
    wire::{
        packet::Packet,
        segment::{RST, SYN, Segment},
    },
};

global_fn!(
    /// Begins the `exchange` with the packet's segment and its connection's flow.
    pub fn recall(packet: &Packet, exchange: &mut Exchange) {
        // A broken header still meets the later rules, but as a reset, which is neither read nor answered.
        exchange.segment =
            Segment::of(packet).unwrap_or(Segment { flags: RST, ..Segment::zeroed() });
        if exchange.segment.flags & SYN != 0 && !patterns().by_header.is_empty() {
            body::forget_body(packet);
        }
        exchange.flow = match copy_out(&FLOWS, packet.ends()) {
            Some(flow) if exchange.segment.flags & SYN == 0 => flow,
            // A SYN starts afresh, or a client could open each connection at the same sequence number.
            Some(_) => {
                FLOWS.remove(packet.ends()).ok();
                Flow::zeroed()
            }
            None => Flow::zeroed(),
        };
    }
);

global_fn!(
    /// The table makes room by itself, and a flow that is not kept costs only a second charge.
    pub fn remember(packet: &Packet, flow: &Flow) {
        // By value, because Linux 6.1 takes neither from a global function's argument.
        FLOWS.insert(packet.ends(), *flow, 0).ok();
    }
);
