//! iptables' `hashlimit` in the raw table, its earliest. It has no lists, so it borrows nftables'.

use anyhow::Result;
use limiter_testbed::Family;

use super::{Subject, Tally, counted, load_nft_table, sets, table_size};
use crate::bench::rig::Rig;
use crate::bench::rows::{Fate, Limit, NEW_KEYS, PORT, PORTS_AHEAD, Row, Variant};
use crate::bench::traffic;

/// The kernel's limit. Unless it is told otherwise, a table takes eight entries for each.
const MOST_HASH_BUCKETS: u64 = 1 << 20;

pub struct Hashlimit {
    iptables: &'static str,
    rig: Rig,
    baseline: Rig,
}

impl Hashlimit {
    pub const NAME: &str = "hashlimit";

    pub fn new(row: &Row, sources: u64) -> Result<Self> {
        let iptables = match row.family {
            Family::V4 => "iptables",
            Family::V6 => "ip6tables",
        };
        let (rig, baseline) = (Rig::new(row)?, Rig::new(row)?);
        let size = table_size(sources);
        if let Some(Lists { set, before, after }) = Lists::of(row, size) {
            load_nft_table(&rig.server, &table_around_raw(&set, &before, &after))?;
            load_nft_table(&baseline.server, &table_around_raw("", "", ""))?;
        }
        let rules = rules(row, size.min(MOST_HASH_BUCKETS));
        let everything = Vec::from_iter((row.fate == Fate::Refused).then(|| "-j DROP".to_owned()));
        for (rig, rules) in [(&rig, rules), (&baseline, everything)] {
            for rule in rules.iter().map(String::as_str).chain(["-j ACCEPT"]) {
                rig.server.exec(iptables, &format!("-t raw -A PREROUTING {rule}"))?;
            }
            // Frames for another MAC address would not get this far, so the next table discards.
            rig.server.exec(iptables, "-t mangle -A PREROUTING -j DROP")?;
        }
        Ok(Self { iptables, rig, baseline })
    }
}

/// An nftables set, and the rules that use it on either side of the raw table.
struct Lists {
    set: String,
    before: String,
    after: String,
}

impl Lists {
    fn of(row: &Row, size: u64) -> Option<Self> {
        let key = sets::key(row.family);
        match row.variant {
            Variant::DenyList => Some(Self {
                set: sets::denied(row.family),
                before: format!("{key} @denied drop"),
                after: String::new(),
            }),
            // hashlimit cannot say whether a source has a bucket, so a mark does.
            Variant::NewKeyRate => Some(Self {
                set: sets::dynamic("known", row.family, size),
                before: format!("{key} @known meta mark set 1"),
                after: format!("udp dport {PORT} add @known {{ {key} }}"),
            }),
            _ => None,
        }
    }
}

fn table_around_raw(set: &str, before: &str, after: &str) -> String {
    format!(
        "table inet lists {{
            {set}
            chain before {{
                type filter hook prerouting priority raw - 1;
                {before}
            }}
            chain after {{
                type filter hook prerouting priority raw + 1;
                {after}
            }}
        }}\n"
    )
}

fn rules(row: &Row, size: u64) -> Vec<String> {
    let bits = traffic::key_bits(row.family);
    let above = |name: &str, Limit { rate, burst }| {
        format!(
            "-m hashlimit --hashlimit-name {name} --hashlimit-above {rate} --hashlimit-burst {burst} \
             --hashlimit-htable-expire 7200000 --hashlimit-htable-gcinterval 3600000"
        )
    };

    let (mut rules, mut ports) = (Vec::new(), Vec::new());
    if row.variant == Variant::DenyList {
        ports.extend(PORTS_AHEAD);
    }
    if row.variant == Variant::NewKeyRate {
        // With no mode, hashlimit has one bucket for all.
        let cap = above("new", NEW_KEYS);
        rules.push(format!("-p udp --dport {PORT} -m mark --mark 0 {cap} -j DROP"));
    }
    rules.extend(ports.into_iter().chain([PORT]).map(|port| {
        format!(
            "-p udp --dport {port} {} --hashlimit-mode srcip --hashlimit-srcmask {bits} \
             --hashlimit-htable-size {size} -j DROP",
            above(&format!("port{port}"), row.limit)
        )
    }));
    rules
}

impl Subject for Hashlimit {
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
        let rules = self.rig.server.exec(self.iptables, "-t raw -v -S PREROUTING")?;
        let refused = counted(&rules, "--hashlimit-above", " -c ")?;
        Ok(Tally { refused, let_through: counted(&rules, "-j ACCEPT", " -c ")? })
    }
}
