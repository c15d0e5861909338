//! Samples of what is refused, for `RUST_LOG=debug`.

use aya_ebpf::macros::map;
use aya_log_ebpf::debug;
use limiter_common::{
    state::Family,
    time::{Moment, Span},
};

use crate::{
    clock,
    policy::settings,
    raw::{global::verified_once, maps::PerCpu},
    wire::packet::Packet,
};

/// Between two lines from one CPU.
const QUIET: Span = Span::SECOND;
#[map]
static QUIET_UNTIL: PerCpu<Moment> = PerCpu::new();

#[inline(always)]
pub fn sample_refusal(packet: &Packet) {
    if settings().diagnostics {
        core::hint::cold_path();
        // As numbers, because a pointer would force the packet out of registers on every path.
        let [first, second] = packet.source.0;
        log_refusal(first, second, packet.family == Family::V6, packet.port.into());
    }
}

verified_once!(
    fn log_refusal(first: u64, second: u64, is_v6: bool, port: u32) {
        let Some(mut quiet_until) = QUIET_UNTIL.borrow() else { return };
        if clock::now() < *quiet_until.get() {
            return;
        }
        *quiet_until.get() = clock::now() + QUIET;
        let octets: [u8; 16] = bytemuck::cast([first, second]);
        let [a, b, c, d, ..] = octets;
        if is_v6 {
            debug!((), "refused a packet from {:i} to port {}", octets, port);
        } else {
            debug!((), "refused a packet from {:i} to port {}", [a, b, c, d], port);
        }
    }
);
