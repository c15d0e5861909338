//! Sending the agent the samples that [`limiter_common::sampling`] describes.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use limiter_common::{
    counters::Counters,
    sampling::{PacketSample, thin_out},
    state::Key,
};

use crate::{
    raw::global::global_fn,
    shared::{clock, maps::PACKET_SAMPLES, policy::settings},
    wire::packet::Packet,
};

/// Counts down to the next sample. Call it whenever a rule or a list has judged a packet.
#[inline(always)]
pub fn offer(key: &Key, is_refused: bool, packets: u32, packet: &Packet, counters: &mut Counters) {
    if let Some(skip) = counters.sampler.skip.checked_sub(1) {
        counters.sampler.skip = skip;
    } else {
        core::hint::cold_path();
        take_sample(key, is_refused, packets, packet, counters);
    }
}

global_fn!(
    fn take_sample(
        key: &Key,
        is_refused: bool,
        packets: u32,
        packet: &Packet,
        counters: &mut Counters,
    ) {
        let seed = counters.totals.seen ^ settings().seeds.v6;
        let weight = counters.sampler.take(clock::jiffies() as u32, seed);
        let Some(weight) = thin_out(weight, PACKET_SAMPLES.backlog(), seed) else { return };
        // The agent polls, so it needs no wake-up.
        PACKET_SAMPLES.push(BPF_RB_NO_WAKEUP, || PacketSample {
            key: *key,
            source: packet.source,
            family: packet.family,
            weight,
            packets,
            source_port: packet.source_port(),
            protocol: packet.protocol_with_ports(),
            is_refused: is_refused.into(),
        });
    }
);
