//! A shared rule, and its buckets, by the names that every node of a fleet gives them.

use std::hash::Hasher;

use bytemuck::{Pod, Zeroable};
use fnv::FnvHasher;
use limiter_common::{
    command::{Command, Operation, Target},
    meter::Meter,
    state::{Family, Key, RuleId},
    time::Span,
};
use limiter_policy::{KeyBy, Rule};

use super::rule_table::RuleEntry;

/// Of all that decides what a rule's buckets mean. Nodes share a bucket only if this is the same.
pub type Digest = [u8; 8];

/// Its bytes are part of the layout in Redis.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BucketName {
    pub digest: Digest,
    ip_version: u8,
    address: [u8; 16],
}

#[derive(Clone, Debug, PartialEq)]
pub struct SharedRule {
    pub name: String,
    pub digest: Digest,
    /// What the digest stands for, in words.
    pub terms: String,
    pub meter: Meter,
    pub penalty: Span,
    pub id: RuleId,
    salt: u64,
    /// Its only bucket, if it has one for everyone.
    pub(super) budget: Option<u16>,
}

impl SharedRule {
    pub(super) fn new(rule: &Rule, entry: &RuleEntry) -> Self {
        Self {
            name: rule.name.clone(),
            digest: digest(rule),
            terms: rule.terms(),
            meter: entry.meter,
            penalty: entry.penalty,
            id: entry.id,
            salt: entry.salt(),
            budget: (rule.key == KeyBy::All).then_some(entry.budget),
        }
    }

    /// The rule's buckets for QUIC. They have a digest of their own, so that a node which does not count QUIC
    /// still shares the buckets for TCP.
    pub(super) fn for_quic(&self) -> Self {
        Self {
            digest: self.digest.map(|byte| !byte),
            id: self.id.for_quic(),
            budget: None,
            ..self.clone()
        }
    }

    pub fn command(&self, operation: Operation, target: Target) -> Command {
        Command { salt: self.salt, meter: self.meter, ..Command::new(operation, target) }
    }

    pub fn owns(&self, target: &Target) -> bool {
        match self.budget {
            Some(budget) => *target == Target::budget(budget),
            None => target.budget == Target::KEYED && target.key.rule == self.id,
        }
    }

    pub fn name_of(&self, Target { key, .. }: &Target) -> BucketName {
        let ip_version = match key.family {
            Family::V4 => 4,
            Family::V6 => 6,
            _ => 0,
        };
        BucketName { digest: self.digest, ip_version, address: bytemuck::cast(key.address) }
    }

    pub fn target_of(&self, name: &BucketName) -> Target {
        let family = match name.ip_version {
            4 => Family::V4,
            6 => Family::V6,
            _ => Family::TEXT,
        };
        let key = Key { address: bytemuck::cast(name.address), rule: self.id, family };
        self.budget.map_or(Target::key(key), Target::budget)
    }
}

/// Ports and address lists are left out, so that nodes may differ in where they apply the limit.
fn digest(rule: &Rule) -> Digest {
    let effects = rule.effects();
    let mut hasher = FnvHasher::default();
    for text in [&rule.name, &effects.bucket_meaning] {
        hasher.write(text.as_bytes());
        hasher.write(&[0xff]);
    }
    hasher.write(&effects.fleet_bytes);
    hasher.finish().to_be_bytes()
}

#[cfg(test)]
mod tests {
    use limiter_policy::{Config, Flags};

    use super::*;
    use crate::datapath::rule_table::RuleTable;

    /// If one of these changes, an upgrade loses pinned buckets, or splits a fleet.
    #[test]
    fn a_rule_keeps_the_meaning_and_digest_that_released_agents_give_it() {
        let released = [
            ("--rate 10", "packets by source /32 /64", "2332e00bd4699aeb"),
            (
                "--rate 1MB/s --algorithm leaky-bucket --key all",
                "bytes by all /32 /64",
                "24b4719f838cbfb6",
            ),
            (
                "--rate 5/min --unit connections --penalty 1h --dry-run --ipv4-prefix 24",
                "connections by source /24 /64",
                "51a5220770fd95d4",
            ),
            (
                "--rate 7 --unit requests --key header:X-Real-IP --from ::1 --path /a",
                "requests by header:x-real-ip /32 /64",
                "1bed59aaa558ed0a",
            ),
        ];
        for (flags, meaning, digest) in released {
            let flags = Flags::from_words(flags.split(' ').chain(["--port", "80"])).unwrap();
            let policy = Config::load(&flags).unwrap().policy;
            let entry = &RuleTable::default().next(&policy, RuleId::default()).entries[0];
            assert_eq!(entry.meaning, meaning);
            assert_eq!(hex::encode(SharedRule::new(&policy.rules[0], entry).digest), digest);
        }
    }
}
