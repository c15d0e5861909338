//! Samples of what is refused, for `RUST_LOG=debug`.

use aya_ebpf::macros::map;
use aya_log_ebpf::debug;
use limiter_common::{
    counters::Verdict,
    state::Family,
    time::{Moment, Span},
};

use crate::{
    raw::{global::global_fn, per_cpu::PerCpu},
    shared::{clock, policy::settings},
    wire::packet::Packet,
};

/// Between two lines from one CPU.
const QUIET: Span = Span::SECOND;
#[map]
static QUIET_UNTIL: PerCpu<Moment> = PerCpu::new();

#[inline(always)]
pub fn sample_refusal(verdict: Verdict, packet: &Packet) {
    if settings().diagnostics {
        core::hint::cold_path();
        log_refusal(packet, verdict as u32);
    }
}

global_fn!(
    fn log_refusal(packet: &Packet, verdict: u32) {
        let Some(mut quiet_until) = QUIET_UNTIL.borrow() else { return };
        if clock::now() < *quiet_until.get() {
            return;
        }
        *quiet_until.get() = clock::now() + QUIET;
        let (is_v6, port) = (packet.family == Family::V6, u32::from(packet.port()));
        let octets: [u8; 16] = bytemuck::cast(packet.source);
        let [a, b, c, d, ..] = octets;
        // Through an `IpAddr` it would make stores that the verifier refuses.
        macro_rules! say {
            ($format:literal) => {
                if is_v6 {
                    debug!((), $format, octets, port);
                } else {
                    debug!((), $format, [a, b, c, d], port);
                }
            };
        }
        if verdict == Verdict::Rejected as u32 {
            say!("rejected a packet from {:i} to port {}");
        } else if verdict == Verdict::WouldRefuse as u32 {
            say!("would refuse a packet from {:i} to port {}");
        } else {
            say!("dropped a packet from {:i} to port {}");
        }
    }
);
