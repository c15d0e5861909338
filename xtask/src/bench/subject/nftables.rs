//! A dynamic set with a `limit` for each source, at netdev ingress, nftables' earliest hook.

use anyhow::Result;

use super::{Subject, Tally, counted, load_nft_table, sets, table_size};
use crate::bench::rig::Rig;
use crate::bench::rows::{Fate, Limit, NEW_KEYS, PORT, PORTS_AHEAD, Row, Variant};

pub struct Nftables {
    rig: Rig,
    baseline: Rig,
}

impl Nftables {
    pub const NAME: &str = "nftables";

    pub fn new(row: &Row, sources: u64) -> Result<Self> {
        let (sets, rules) = ruleset(row, table_size(sources));
        let everything = if row.fate == Fate::Refused { "counter drop" } else { "" };
        Ok(Self {
            rig: rig_with(row, &sets.join("\n"), &rules.join("\n"))?,
            baseline: rig_with(row, "", everything)?,
        })
    }
}

/// The sets, and the rules.
fn ruleset(row: &Row, size: u64) -> (Vec<String>, Vec<String>) {
    let key = sets::key(row.family);
    let dynamic_set = |name: &str| sets::dynamic(name, row.family, size);
    let over = |Limit { rate, burst }| format!("limit rate over {rate} burst {burst} packets");

    let (mut sets, mut rules, mut ports) = (Vec::new(), Vec::new(), Vec::new());
    if row.variant == Variant::DenyList {
        sets.push(sets::denied(row.family));
        rules.push(format!("{key} @denied drop"));
        ports.extend(PORTS_AHEAD);
    }
    if row.variant == Variant::NewKeyRate {
        // A look-up in the set of buckets would charge the bucket that it found.
        sets.push(dynamic_set("known"));
        rules.push(format!("udp dport {PORT} {key} != @known {} counter drop", over(NEW_KEYS)));
        rules.push(format!("udp dport {PORT} add @known {{ {key} }}"));
    }
    for port in ports.into_iter().chain([PORT]) {
        sets.push(dynamic_set(&format!("port{port}")));
        // `add` is cheaper than `update`, which writes a new expiry for every packet.
        let limit = over(row.limit);
        rules.push(format!("udp dport {port} add @port{port} {{ {key} {limit} }} counter drop"));
    }
    (sets, rules)
}

fn rig_with(row: &Row, sets: &str, rules: &str) -> Result<Rig> {
    let rig = Rig::discarding(row)?;
    let devices = rig.interfaces().join(", ");
    let table = format!(
        "table netdev bench {{
            {sets}
            chain arrivals {{
                type filter hook ingress devices = {{ {devices} }} priority 0;
                {rules}
                counter accept
            }}
        }}\n"
    );
    load_nft_table(&rig.server, &table)?;
    Ok(rig)
}

impl Subject for Nftables {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn baseline(&self) -> &Rig {
        &self.baseline
    }

    fn tally(&self) -> Result<Tally> {
        // Listing only the chain would fetch every element of the set, which takes minutes.
        let rules = self.rig.server.exec("nft", "--terse list ruleset")?;
        let count = |verdict| counted(&rules, verdict, "counter packets ");
        Ok(Tally { refused: count(" drop")?, let_through: count(" accept")? })
    }
}
