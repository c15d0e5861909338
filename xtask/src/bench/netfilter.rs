//! The rivals, set up as favourably as they allow: tables have room for every source, nothing
//! expires or is swept during a run, and no connection is tracked. Each baseline has the same
//! counter as its limiter, so counting is not held against them.

use anyhow::{Context, Result};
use limiter_testbed::Family;

use super::rows::{Fate, Limit, PORT, Row};
use super::subject::{Rig, Subject, Tally};

pub const NFTABLES: &str = "nftables";
pub const HASHLIMIT: &str = "hashlimit";

/// No smaller than the agent's default table, and with a hash bucket for each source.
fn table_size(row: &Row) -> u32 {
    row.sources.next_power_of_two().max(262_144)
}

/// A dynamic set with a `limit` for each source, at netdev ingress, nftables' earliest hook.
pub struct Nftables {
    rig: Rig,
    baseline: Rig,
}

impl Nftables {
    pub fn new(row: &Row) -> Result<Self> {
        let (key_type, key) = match row.family {
            Family::V4 => ("ipv4_addr", "ip saddr"),
            Family::V6 => ("ipv6_addr", "ip6 saddr & ffff:ffff:ffff:ffff::"),
        };
        let (size, Limit { rate, burst }) = (table_size(row), &row.limit);
        let set = format!(
            "set sources {{ type {key_type}; size {size}; flags dynamic, timeout; \
             timeout 2h; gc-interval 1h; }}"
        );
        // `add` is cheaper than `update`, which writes a new expiry for every packet.
        let limit = format!(
            "udp dport {PORT} add @sources {{ {key} limit rate over {rate} burst {burst} packets }} \
             counter drop"
        );
        let everything = if row.fate == Fate::Refused { "counter drop" } else { "" };
        Ok(Self {
            rig: Self::rig_with(row, &set, &limit)?,
            baseline: Self::rig_with(row, "", everything)?,
        })
    }

    fn rig_with(row: &Row, set: &str, rule: &str) -> Result<Rig> {
        let rig = Rig::new(row)?;
        let devices = rig.interfaces().join(", ");
        let ruleset = format!(
            "table netdev bench {{
                {set}
                chain arrivals {{
                    type filter hook ingress devices = {{ {devices} }} priority 0;
                    {rule}
                    counter accept
                }}
            }}\n"
        );
        rig.pair.server.exec_with_input("nft", "-f -", &ruleset)?;
        Ok(rig)
    }
}

impl Subject for Nftables {
    fn name(&self) -> &'static str {
        NFTABLES
    }

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn baseline(&self) -> &Rig {
        &self.baseline
    }

    fn tally(&self) -> Result<Tally> {
        // Listing only the chain would fetch every element of the set, which takes minutes.
        let rules = self.rig.pair.server.exec("nft", "--terse list ruleset")?;
        let count = |verdict| counter(&rules, verdict, "counter packets ");
        Ok(Tally { refused: count(" drop")?, let_through: count(" accept")? })
    }
}

/// iptables' `hashlimit` in the raw table, its earliest. Only for rows whose packets are refused.
pub struct Hashlimit {
    iptables: &'static str,
    rig: Rig,
    baseline: Rig,
}

impl Hashlimit {
    pub fn new(row: &Row) -> Result<Self> {
        let (iptables, mask) = match row.family {
            Family::V4 => ("iptables", 32),
            Family::V6 => ("ip6tables", 64),
        };
        let (size, Limit { rate, burst }) = (table_size(row), &row.limit);
        let limit = format!(
            "-p udp --dport {PORT} -m hashlimit --hashlimit-name bench --hashlimit-mode srcip \
             --hashlimit-srcmask {mask} --hashlimit-above {rate} --hashlimit-burst {burst} \
             --hashlimit-htable-size {size} --hashlimit-htable-max {size} \
             --hashlimit-htable-expire 7200000 --hashlimit-htable-gcinterval 3600000"
        );
        let (rig, baseline) = (Rig::new(row)?, Rig::new(row)?);
        for (rig, matches) in [(&rig, limit.as_str()), (&baseline, "")] {
            rig.pair.server.exec(iptables, &format!("-t raw -A PREROUTING {matches} -j DROP"))?;
            rig.pair.server.exec(iptables, "-t raw -A PREROUTING -j ACCEPT")?;
        }
        Ok(Self { iptables, rig, baseline })
    }
}

impl Subject for Hashlimit {
    fn name(&self) -> &'static str {
        HASHLIMIT
    }

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn baseline(&self) -> &Rig {
        &self.baseline
    }

    fn tally(&self) -> Result<Tally> {
        let rules = self.rig.pair.server.exec(self.iptables, "-t raw -v -S PREROUTING")?;
        let count = |target| counter(&rules, target, " -c ");
        Ok(Tally { refused: count("-j DROP")?, let_through: count("-j ACCEPT")? })
    }
}

/// The number that follows `label` in the listed rule that has `verdict`.
fn counter(rules: &str, verdict: &str, label: &str) -> Result<u64> {
    let mut matching = rules.lines().filter(|rule| rule.contains(verdict));
    let number = matching.find_map(|rule| rule.split_once(label)?.1.split(' ').next());
    Ok(number.with_context(|| format!("no counter for {verdict:?} in:\n{rules}"))?.parse()?)
}
