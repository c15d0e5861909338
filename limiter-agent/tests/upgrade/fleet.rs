//! A fleet in the middle of a rollout: two versions and one Redis.

use std::path::Path;

use anyhow::{Context, Result};
use limiter_testbed::{Agent, Fleet, Redis, Signal, wait_until};

use crate::agents::{Bucket, in_both_roles, with_each_release};
use crate::common::CONFIG;

const CLIENT: u8 = 1;
const RULE: &str = "default";
const TEN: &str = "--port 8080 --cluster --rate 10/day";
const KINDS: [&str; 3] = ["", "--algorithm fixed-window", "--key all"];

struct Rollout {
    fleet: Fleet,
    _redis: Redis,
}

/// An agent, and the number of its node.
struct Member {
    agent: Agent,
    node: usize,
}

impl Rollout {
    fn new(binary: &Path) -> Result<Self> {
        let fleet = Fleet::new(binary, 2)?;
        Ok(Self { _redis: Redis::start(&fleet.hub, "")?, fleet })
    }

    fn start(&mut self, node: usize, binary: &Path, flags: &str) -> Result<Member> {
        // Shown if the test fails, to say which of its many agents were the last.
        println!("node {node}: {} {flags}", binary.display());
        let sandbox = &mut self.fleet.nodes[node].sandbox;
        *sandbox = sandbox.with_binary(binary)?;
        let agent = self.fleet.start(node, &format!("--redis redis://{} {flags}", Fleet::HUB))?;
        Ok(Member { agent, node })
    }

    fn burst(&mut self, member: &Member, count: u64) -> Result<u64> {
        self.fleet.burst(CLIENT, member.node, &member.agent, count)
    }
}

impl Member {
    fn bucket(&self) -> Result<Bucket> {
        Bucket::of(&self.agent, RULE, Fleet::client_ip(CLIENT))
    }

    fn wait_for(&self, what: &str, condition: impl Fn(Bucket) -> bool) -> Result<()> {
        let what = format!("node {} to hear of {what}", self.node);
        wait_until(&what, || Ok(condition(self.bucket()?))).context(self.agent.log()?)
    }

    fn wait_for_tokens(&self, tokens: u64) -> Result<()> {
        self.wait_for(&format!("{tokens} tokens"), |bucket| bucket.tokens == tokens)
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_version_counts_what_the_other_admitted() -> Result<()> {
    with_each_release(|one, other| {
        for kind in KINDS {
            let (mut rollout, flags) = (Rollout::new(one)?, format!("{TEN} {kind}"));
            let (one, other) = (rollout.start(0, one, &flags)?, rollout.start(1, other, &flags)?);
            assert_eq!(rollout.burst(&one, 4)?, 4);
            other.wait_for_tokens(6)?;
            assert_eq!(rollout.burst(&other, 3)?, 3);
            one.wait_for_tokens(3)?;
            assert_eq!(rollout.burst(&one, 10)?, 3);
            other.wait_for_tokens(0)?;
            assert_eq!(rollout.burst(&other, 10)?, 0);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_penalty_from_one_version_holds_on_the_other_until_that_refills() -> Result<()> {
    let flags = "--port 8080 --cluster --rate 10 --burst 2 --penalty 1h";
    in_both_roles(|one, other| {
        let mut rollout = Rollout::new(one)?;
        let (one, other) = (rollout.start(0, one, flags)?, rollout.start(1, other, flags)?);
        wait_until("a refusal", || Ok(rollout.burst(&one, 10)? < 10))?;
        // With a full bucket, only the penalty can refuse.
        other.wait_for("the penalty", |it| it.is_full && it.penalty_seconds_left > 3000.0)?;
        assert_eq!(rollout.burst(&other, 2)?, 0);

        other.agent.report(&format!("refill {}", Fleet::client_ip(CLIENT)))?;
        one.wait_for("the refill", |bucket| bucket.penalty_seconds_left == 0.0)?;
        assert_eq!(rollout.burst(&one, 2)?, 2);
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refill_on_one_version_reaches_the_other() -> Result<()> {
    in_both_roles(|one, other| {
        for kind in ["", "--algorithm fixed-window"] {
            let (mut rollout, flags) = (Rollout::new(one)?, format!("{TEN} {kind}"));
            let (one, other) = (rollout.start(0, one, &flags)?, rollout.start(1, other, &flags)?);
            assert_eq!(rollout.burst(&one, 20)?, 10);
            other.wait_for_tokens(0)?;
            other.agent.report(&format!("refill {}", Fleet::client_ip(CLIENT)))?;
            one.wait_for_tokens(10)?;
            assert_eq!(rollout.burst(&one, 20)?, 10);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_node_that_replaces_one_of_another_version_knows_what_was_spent() -> Result<()> {
    with_each_release(|from, to| {
        for kind in KINDS {
            let (mut rollout, flags) = (Rollout::new(from)?, format!("{TEN} {kind}"));
            let old = rollout.start(0, from, &flags)?;
            assert_eq!(rollout.burst(&old, 7)?, 7);
            old.agent.stop(Signal::SIGTERM)?.success()?;

            let new = rollout.start(0, to, &flags)?;
            assert_eq!(rollout.burst(&new, 10)?, 3);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_versions_agree_on_every_rule_that_is_written_alike() -> Result<()> {
    let alike = [
        "rate = '10/s'",
        "rate = '0.3/s', burst = 7, penalty = '90s'",
        "rate = '10/min', algorithm = 'fixed-window'",
        "rate = '10/s', algorithm = 'leaky-bucket'",
        "rate = '20MB/s', key = 'all'",
        "rate = '10/s', unit = 'connections', key = 'destination'",
        "rate = '10/s', ipv4_prefix = 24, ipv6_prefix = 48, dry_run = true",
        "rate = '10/s', unit = 'requests', key = 'header:x-api-key', from = '10.0.0.0/8'",
    ];
    let rule = |name: &str, terms: &str| {
        format!("{{ name = '{name}', port = 8080, cluster = true, {terms} }},\n")
    };
    let alike =
        alike.iter().zip(0..).map(|(terms, number)| rule(&format!("alike-{number}"), terms));
    let alike: String = alike.collect();
    with_each_release(|released, current| {
        let (mut rollout, mut members) = (Rollout::new(current)?, Vec::new());
        for (node, binary) in [released, current].into_iter().enumerate() {
            // Once a node names this rule, it has compared them all.
            let unlike = rule("unlike", &format!("rate = {}", node + 1));
            rollout.fleet.nodes[node]
                .sandbox
                .write(CONFIG, format!("rule = [\n{alike}{unlike}]"))?;
            members.push(rollout.start(node, binary, &format!("--config {CONFIG}"))?);
        }
        for Member { agent, .. } in &members {
            agent.wait_for_log("the nodes disagree on rule \"unlike\"")?;
            let disagreements = || agent.metric("limiter_cluster_disagreements");
            wait_until("the metric to follow the log", || Ok(disagreements()? > 0))?;
            assert_eq!(disagreements()?, 1, "{}", agent.log()?);
        }
        Ok(())
    })
}
