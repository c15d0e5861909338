//! Samples of what is refused, for `RUST_LOG=debug`.

use aya_log_ebpf::debug;
use limiter_common::{counters::PerCpu, state::Family, time::Span};

use crate::{
    parse::Packet,
    raw::{clock, policy::settings, verified_once},
};

/// Between two lines from one CPU.
const QUIET: Span = Span::SECOND;

#[inline(always)]
pub fn refusal(packet: &Packet, cpu: &mut PerCpu) {
    if !settings().diagnostics {
        return;
    }
    let now = clock::now();
    if now >= cpu.quiet_until {
        cpu.quiet_until = now + QUIET;
        // As numbers, because a pointer would force the packet out of registers on every path.
        let [first, second] = packet.source.0;
        log_refusal(first, second, (packet.family == Family::V6).into(), packet.port.into());
    }
}

verified_once!(
    fn log_refusal(first: u64, second: u64, is_v6: u32, port: u32) -> u32 {
        let octets: [u8; 16] = bytemuck::cast([first, second]);
        let [a, b, c, d, ..] = octets;
        if is_v6 != 0 {
            debug!((), "refused a packet from {:i} to port {}", octets, port);
        } else {
            debug!((), "refused a packet from {:i} to port {}", [a, b, c, d], port);
        }
        0
    }
);
