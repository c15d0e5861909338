//! A state folder that passes from one agent to the next. Nothing is pinned.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use limiter_testbed::{
    Agent,
    Family::{V4, V6},
    Signal, wait_until,
    xdp::Mode,
};

use crate::agents::with_each_release;
use crate::common::{Host, PORT};

const RULE: &str = "rule = [{ port = 8080, rate = '2/day' }]";

/// The seconds that each prefix of a list has left, or `None` if it is permanent.
fn entries(agent: &Agent, list: &str) -> Result<BTreeMap<String, Option<f64>>> {
    let report = agent.report("list")?;
    let entries = report[list].as_array().with_context(|| format!("no {list} in {report}"))?;
    Ok(entries.iter().map(|it| (it["prefix"].to_string(), it["seconds_left"].as_f64())).collect())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn bans_and_allowances_stay_in_force_with_the_time_that_they_had_left() -> Result<()> {
    // A command, the client that it is for, and how many of five packets then arrive.
    let cases = [
        ("ban {}", V4, 0, 0),
        ("ban {} --for 1h", V6, 0, 0),
        ("allow {}", V6, 2, 5),
        ("allow {} --for 2h", V4, 1, 5),
        ("unban {}", V4, 2, 2),
    ];
    with_each_release(|from, to| {
        let host = Host::with_rules(Mode::Native, RULE)?;
        let agent = host.start_binary(from, "")?;
        agent.report(&format!("ban {}", host.pair.link.client_ip(V4, 2)))?;
        for (command, family, client, _) in cases {
            let address = host.pair.link.client_ip(family, client).to_string();
            agent.report(&command.replace("{}", &address))?;
        }
        let listed = Instant::now();
        let before = [entries(&agent, "bans")?, entries(&agent, "allowances")?];
        agent.stop(Signal::SIGTERM)?.success()?;

        let agent = host.start_binary(to, "")?;
        for (command, family, client, expected) in cases {
            assert_eq!(host.pair.arriving(family, client, PORT, 5)?, expected, "after {command}");
        }
        let after = [entries(&agent, "bans")?, entries(&agent, "allowances")?];
        // The ends are kept to the millisecond.
        let passed = 0.0..=listed.elapsed().as_secs_f64() + 0.001;
        for (before, after) in before.iter().zip(&after) {
            assert!(
                before.len() == 2 && before.keys().eq(after.keys()),
                "{before:?}, then {after:?}"
            );
            let has_aged = |times| match times {
                (&Some(before), &Some(after)) => passed.contains(&(before - after)),
                (before, after) => before == after,
            };
            assert!(
                before.values().zip(after.values()).all(has_aged),
                "{before:?}, then {after:?}"
            );
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_timed_ban_ends_under_the_next_agent_and_no_sooner_than_it_should() -> Result<()> {
    const LASTS: Duration = Duration::from_secs(3);
    with_each_release(|from, to| {
        let host = Host::with_rules(Mode::Native, RULE)?;
        let (agent, banned) = (host.start_binary(from, "")?, Instant::now());
        agent.report(&format!("ban {} --for {LASTS:?}", host.pair.link.client_ip(V4, 0)))?;
        agent.stop(Signal::SIGKILL)?;

        let agent = host.start_binary(to, "")?;
        wait_until("the ban to end", || Ok(host.pair.arriving(V4, 0, PORT, 1)? == 1))?;
        assert!(banned.elapsed() >= LASTS, "it ended after {:?}", banned.elapsed());
        wait_until("the ban to leave the list", || Ok(entries(&agent, "bans")?.is_empty()))
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_releases_bans_belong_to_cli_and_outlast_the_change_of_format() -> Result<()> {
    with_each_release(|from, to| {
        let host = Host::with_rules(Mode::Native, RULE)?;
        let (agent, client) = (host.start_binary(from, "")?, host.pair.link.client_ip(V4, 0));
        agent.report(&format!("ban {client}"))?;
        agent.stop(Signal::SIGTERM)?.success()?;
        let agent = host.start_binary(to, "")?;
        assert_eq!(agent.report("list")?["bans"][0]["by"], "cli");
        agent.report(&format!("ban {client} --by ann"))?;
        agent.stop(Signal::SIGKILL)?;
        host.start_binary(to, "")?.report(&format!("unban {client} --by ann"))?;
        let _agent = host.start_binary(to, "")?;
        assert_eq!(host.pair.arriving(V4, 0, PORT, 1)?, 0);
        Ok(())
    })
}
