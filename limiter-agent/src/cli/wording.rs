//! The agent's reports, for people.

use std::{
    fmt::{self, Display, Formatter},
    time::Duration,
};

use limiter_policy::text::{self, Printable, quoted, seconds};

use crate::{
    daemon::control::reports::{Counts, Done, ListEntry, Penalties, Penalty, Regulars, Status},
    host::disk,
};

/// Leaves out the zeros.
fn counts(counts: &Counts) -> String {
    let parts: Vec<_> = counts
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

impl Display for Done {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}", self.message)?;
        self.lists.iter().try_for_each(|list| writeln!(out, "{list}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))
    }
}

impl Display for Status {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "limiter-agent {}", self.version)?;
        for interface in &self.interfaces {
            let state = if interface.attached {
                format!("attached in {} mode", interface.mode)
            } else if let Some(why) = &interface.overtaken {
                format!("NOT PROTECTED: {why}")
            } else {
                "NOT ATTACHED".into()
            };
            writeln!(out, "interface {}: {state}", Printable(&interface.name))?;
        }
        self.misplaced.iter().try_for_each(|why| writeln!(out, "MISPLACED: {why}"))?;
        for rule in &self.rules {
            writeln!(
                out,
                "rule {}: {}\n  packets: {}",
                quoted(&rule.name),
                rule.description,
                counts(&rule.packets)
            )?;
            rule.handshakes
                .iter()
                .try_for_each(|count| writeln!(out, "  cookies that came back: {count}"))?;
            if let Some(cap) = &rule.max_open {
                writeln!(out, "  open connections: {}", cap.open)?;
                cap.blind.iter().try_for_each(|why| writeln!(out, "  BLIND: {why}"))?;
            }
        }
        writeln!(
            out,
            "packets seen: {}; decided by lists: {}",
            self.seen_packets,
            counts(&self.list_packets)
        )?;
        writeln!(out, "keys: {} of {}", self.keys, self.keys_max)?;
        if self.splices > 0 {
            writeln!(out, "spliced connections: {}", self.splices)?;
        }
        writeln!(out, "exceptions: {}", counts(&self.exceptions))?;
        writeln!(out, "failures: {}", counts(&self.failures))?;
        if let Some(redis) = &self.redis {
            match &redis.error {
                None => writeln!(out, "redis: up, at {}", Printable(&redis.url))?,
                Some(cause) => writeln!(out, "redis: DOWN, at {}: {cause}", Printable(&redis.url))?,
            }
            if redis.paused_shards > 0 {
                let shards = text::counted(redis.paused_shards, "shard");
                writeln!(out, "redis: {shards} PAUSED, until a slot has moved")?;
            }
            redis.disagreements.iter().try_for_each(|sentence| writeln!(out, "{sentence}"))?;
        }
        if let Some(waited) = self.disk_stalled_seconds {
            writeln!(out, "DISK: {}", disk::stall_in_words(Duration::from_secs_f64(waited)))?;
        }
        if !self.reload_ok {
            writeln!(out, "the last reload FAILED, so the rules are older than the file")?;
        }
        Ok(())
    }
}

impl Display for ListEntry {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let left = self
            .seconds_left
            .map_or("until removed".to_owned(), |left| format!("{} left", seconds(left)));
        write!(out, "{:<24} {left}, by {}", text::prefix(&self.prefix), Printable(&self.by))?;
        self.services.iter().try_for_each(|services| write!(out, ", from {services}"))?;
        self.reason.iter().try_for_each(|reason| write!(out, ": {}", Printable(reason)))
    }
}

impl Display for Penalties {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for Penalty { rule, key, quic, seconds_left } in &self.longest {
            let (key, left, rule) = (Printable(key), seconds(*seconds_left), quoted(rule));
            let over = if *quic { ", over QUIC" } else { "" };
            writeln!(out, "penalty    {key:<24} {left} left, under rule {rule}{over}")?;
        }
        match self.left_out {
            0 => Ok(()),
            more => writeln!(out, "and {more} more penalties, which end sooner"),
        }
    }
}

impl Display for Regulars {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for regular in &self.regulars {
            let (prefix, known) = (text::prefix(&regular.prefix), seconds(regular.known_seconds));
            writeln!(out, "{prefix:<24} known for {known}, to rule {}", quoted(&regular.rule))?;
        }
        if self.regulars.is_empty() { writeln!(out, "no regulars") } else { Ok(()) }
    }
}
