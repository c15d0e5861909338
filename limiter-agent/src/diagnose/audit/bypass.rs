//! Noticing packets that reach IP without meeting the limiter. A program that calls `bpf_redirect_peer`, or
//! a `mirred` in another namespace, can hand them to a veth past its XDP hook, and neither shows from here.

use std::{collections::BTreeSet, fs};

use limiter_policy::{Mode, text::listed};

use super::host::Host;

/// Fewer packets than this prove nothing.
const EVIDENCE: i64 = 20;

struct Counts {
    interfaces: BTreeSet<u32>,
    /// What IP has received, less what the unprotected interfaces have.
    arrived: i64,
    seen: i64,
}

#[derive(Default)]
pub struct Bypass {
    last: Option<Counts>,
    /// In the period before the last count.
    unexplained: i64,
    is_found: bool,
}

impl Bypass {
    /// Due every few seconds, with the packets that the limiter has `seen`.
    pub fn check(&mut self, host: &Host, seen: u64) -> Option<String> {
        let exposed =
            host.protected().filter(|(device, mode)| device.is_paired() && *mode != Mode::Tc);
        let exposed: Vec<_> = exposed.map(|(device, _)| host.name(device.index)).collect();
        if exposed.is_empty() {
            *self = Self::default();
            return None;
        }
        let is_protected = |index| host.protected.iter().any(|&(own, _)| own == index);
        let others = host.devices.iter().filter(|device| !is_protected(device.index));
        self.compare(Counts {
            interfaces: host.devices.iter().map(|device| device.index).collect(),
            arrived: unicast_received()? - others.map(|it| it.received_packets as i64).sum::<i64>(),
            seen: seen as i64,
        });
        self.is_found.then(|| {
            format!(
                "packets reach this host past the limiter, as when mirred or bpf_redirect_peer hands them to \
                 {}; use --mode tc, or protect the interface on which they first arrive",
                listed(exposed, "or")
            )
        })
    }

    fn compare(&mut self, now: Counts) {
        // An interface takes its counts with it when it goes.
        let last = self.last.take().filter(|last| last.interfaces == now.interfaces);
        let (arrived, seen) =
            last.map_or((0, 0), |last| (now.arrived - last.arrived, now.seen - last.seen));
        // IPsec has IP receive a packet twice.
        let unexplained = arrived - 2 * seen;
        let earlier = std::mem::replace(&mut self.unexplained, unexplained);
        // A driver's counts may lag, and then the next period makes up for it.
        if earlier >= EVIDENCE && earlier + unexplained >= EVIDENCE {
            self.is_found = true;
        } else if arrived >= EVIDENCE && unexplained <= 0 {
            self.is_found = false;
        }
        self.last = Some(now);
    }
}

/// The host's own multicasts and broadcasts come back to it past every hook.
fn unicast_received() -> Option<i64> {
    let [ipv4, extended, ipv6] = ["snmp", "netstat", "snmp6"]
        .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    // A line of names, and under it a line of values.
    let in_table = |table: &str, name| {
        let mut rows = table.lines().zip(table.lines().skip(1));
        let (_, value) = rows.find_map(|(names, values)| {
            names.split(' ').zip(values.split(' ')).find(|it| it.0 == name)
        })?;
        value.parse::<i64>().ok()
    };
    let of_ipv6 = |name| {
        let value = ipv6.split_whitespace().skip_while(|&word| word != name).nth(1);
        value.and_then(|value| value.parse::<i64>().ok()).unwrap_or(0)
    };
    let own = in_table(&extended, "InMcastPkts")?
        + in_table(&extended, "InBcastPkts")?
        + of_ipv6("Ip6InMcastPkts");
    Some(in_table(&ipv4, "InReceives")? + of_ipv6("Ip6InReceives") - own)
}
