//! `explain`, for people. The verdict comes first.

use std::fmt::{self, Display, Formatter};

use ipnet::IpNet;
use limiter_policy::text::{self, Printable, quoted, seconds};

use crate::daemon::control::reports::{BucketStatus, Explanation, Holder, ListEntry};

/// The one that lasts longest.
fn longest<'a>(entries: impl Iterator<Item = &'a ListEntry>) -> Option<&'a ListEntry> {
    let left = |entry: &ListEntry| entry.seconds_left.unwrap_or(f64::INFINITY);
    entries.max_by(|a, b| left(a).total_cmp(&left(b)))
}

fn lasting(entry: &ListEntry) -> String {
    entry
        .seconds_left
        .map_or("until that is removed".into(), |left| format!("for {} more", seconds(left)))
}

impl Explanation {
    fn verdict(&self) -> String {
        let bans = |names_ports| {
            self.lists.bans.iter().filter(move |ban| ban.services.is_some() == names_ports)
        };
        let dry_run =
            if self.dry_run { ", but this is a dry run, so nothing is dropped" } else { "" };
        if !self.allow.is_empty() {
            return "allowed by the configuration, so everything from it passes".into();
        } else if let Some(allowance) = longest(self.lists.allowances.iter()) {
            return format!("allowed {}, so everything from it passes", lasting(allowance));
        } else if !self.deny.is_empty() {
            return format!("denied by the configuration{dry_run}");
        } else if let Some(ban) = longest(bans(false)) {
            return format!("banned {}{dry_run}", lasting(ban));
        }
        let by_port = bans(true).filter_map(|ban| {
            Some(format!("banned from {} {}{dry_run}", ban.services.as_ref()?, lasting(ban)))
        });
        let at_cap =
            self.open.iter().filter(|holder| Some(holder.open) >= holder.max_open).map(|holder| {
                format!("at the cap of rule {} until it closes a connection", quoted(&holder.rule))
            });
        let blocked = self.blocks.iter().filter(|block| !block.is_general).map(|block| {
            let blocked =
                if block.dry_run { "would be blocked, but for a dry run," } else { "blocked" };
            format!("{blocked} by rule {}", quoted(&block.rule))
        });
        let troubles: Vec<_> = by_port
            .chain(blocked)
            .chain(self.buckets.iter().filter_map(|it| self.refusal(it)))
            .chain(at_cap)
            .collect();
        match &troubles[..] {
            [] if self.buckets.is_empty() && self.open.is_empty() && self.blocks.is_empty() => {
                "no list or rule applies to it".into()
            }
            [] => "within its limits".into(),
            troubles => troubles.join("; "),
        }
    }

    fn refusal(&self, bucket: &BucketStatus) -> Option<String> {
        let (rule, address) = (quoted(&bucket.rule), self.address);
        let refused =
            if bucket.dry_run { "would be refused, but for a dry run," } else { "refused" };
        let refused = format!("{refused}{}", if bucket.quic { " over QUIC" } else { "" });
        let shared = match bucket.key.parse::<IpNet>() {
            Ok(key) => format!("{rule}, whose bucket all of {key} shares"),
            Err(_) => rule.clone(),
        };
        if bucket.penalty_seconds_left > 0.0 {
            let left = seconds(bucket.penalty_seconds_left.max(bucket.seconds_to_token));
            let cure = if bucket.key == "all" {
                String::new()
            } else {
                format!(", which `refill {address}` ends")
            };
            return Some(format!(
                "{refused} for {left} more, under a penalty of rule {shared}{cure}"
            ));
        }
        let left = seconds(bucket.seconds_to_token);
        if let Some(network) = bucket.over_network {
            return Some(format!(
                "{refused} for {left} more, because its network {network} is over the per_network of rule {rule}"
            ));
        } else if bucket.over_new_key_rate {
            return Some(format!(
                "{refused} for {left} more, because it has no bucket yet and rule {rule} is over its new_key_rate"
            ));
        }
        (bucket.seconds_to_token > 0.0)
            .then(|| format!("{refused} for {left} more, being over the limit of rule {shared}"))
    }
}

impl Display for Explanation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}: {}", self.address, self.verdict())?;
        for (list, prefixes) in [("allow", &self.allow), ("deny", &self.deny)] {
            prefixes.iter().try_for_each(|prefix| {
                writeln!(out, "{list:<10} {:<24} in the configuration", text::prefix(prefix))
            })?;
        }
        self.lists.allowances.iter().try_for_each(|entry| writeln!(out, "allowance  {entry}"))?;
        self.lists.bans.iter().try_for_each(|entry| writeln!(out, "ban        {entry}"))?;
        self.groups
            .iter()
            .try_for_each(|group| writeln!(out, "group      {}", Printable(group)))?;
        self.country
            .iter()
            .try_for_each(|country| writeln!(out, "country    {}", Printable(country)))?;
        self.asn.iter().try_for_each(|number| writeln!(out, "asn        {number}"))?;
        self.blocks.iter().try_for_each(|it| {
            writeln!(out, "rule {}: it blocks {}", quoted(&it.rule), it.traffic)
        })?;
        for Holder { rule, key, open, max_open } in &self.open {
            let (rule, key, most) = (quoted(rule), Printable(key), max_open.unwrap_or_default());
            writeln!(out, "rule {rule}, key {key}: {open} of {most} open connections")?;
        }
        for bucket in &self.buckets {
            let over = if bucket.quic { ", over QUIC" } else { "" };
            let (rule, key) = (quoted(&bucket.rule), format!("{}{over}", Printable(&bucket.key)));
            if bucket.capacity == 0 {
                if bucket.penalty_seconds_left > 0.0 {
                    let left = seconds(bucket.penalty_seconds_left);
                    writeln!(out, "rule {rule}, key {key}: under a penalty for {left}")?;
                }
                continue;
            }
            write!(
                out,
                "rule {rule}, key {key}: {} of {} tokens",
                bucket.tokens.floor(),
                bucket.capacity
            )?;
            bucket
                .over_network
                .iter()
                .try_for_each(|network| write!(out, ", but {network} has none left"))?;
            match bucket.preferred {
                Some(true) => write!(out, ", all open to it since it is preferred")?,
                Some(false) => {
                    write!(out, ", of which the last half is kept for preferred sources")?
                }
                None => {}
            }
            if bucket.seconds_to_full > 0.0 {
                write!(out, ", full in {}", seconds(bucket.seconds_to_full))?;
            }
            if bucket.penalty_seconds_left > 0.0 {
                write!(out, ", under a penalty for {}", seconds(bucket.penalty_seconds_left))?;
            }
            writeln!(out)?;
        }
        for challenge in &self.challenges {
            let fate = match challenge.proven_seconds_left {
                _ if challenge.always => "each of its SYNs is challenged".to_owned(),
                0.0 => "it is unproven, so its SYNs are challenged in a flood".to_owned(),
                left => format!("it is proven for {}, and so not challenged", seconds(left)),
            };
            writeln!(out, "rule {}: {fate}", quoted(&challenge.rule))?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))
    }
}
