//! Everything that a release can write to its state folder, read by the current agent.

use std::time::Instant;

use anyhow::{Context, Result};
use limiter_testbed::{
    Family::{V4, V6},
    Release, Signal, wait_until,
    xdp::Mode,
};
use serde_json::Value;

use crate::agents::with_each_release_since;
use crate::common::{Host, PORT};

const RULE: &str = "rule = [{ name = 'web', port = 8080, rate = '2/day', penalty = '1h' }]";
const FOLDER: &str = "--state-dir /var/lib/limiter";
const COMMANDS: [&str; 8] = [
    "ban 10.0.1.2 --by ann --reason flood --for 1h",
    "ban 10.0.1.2 --by bob",
    "ban 10.0.2.1 fd00:0:0:2::/64 --port 80-89 --by feed --reason scanner --for 2h",
    "unban 10.0.2.1 --port 85",
    "ban 192.0.2.0/24",
    "unban 192.0.2.0/24",
    "allow fd00:0:0:1::1 --by ann --reason office --for 3h",
    "reload",
];

fn array(report: &Value, field: &str) -> Result<Vec<Value>> {
    report[field].as_array().cloned().with_context(|| format!("no {field} in {report}"))
}

/// Asserts that two reports of `list` differ only by the time that has passed `since` the first.
fn assert_same_lists(before: &Value, after: &Value, since: Instant) -> Result<()> {
    // The ends are kept to the millisecond.
    let passed = 0.0..=since.elapsed().as_secs_f64() + 0.001;
    for (list, length) in [("bans", 4), ("allowances", 1)] {
        let (before, after) = (array(before, list)?, array(after, list)?);
        assert_eq!([before.len(), after.len()], [length; 2], "{before:?}, then {after:?}");
        for (mut before, mut after) in before.into_iter().zip(after) {
            match [&mut before, &mut after].map(|entry| entry["seconds_left"].take().as_f64()) {
                [Some(then), Some(now)] => assert!(passed.contains(&(then - now)), "{then}, {now}"),
                [then, now] => assert_eq!(then, now, "{before}"),
            }
            assert_eq!(before, after);
        }
    }
    Ok(())
}

fn assert_lists_are_in_force(host: &Host) -> Result<()> {
    for (family, client, port, expected) in [
        (V4, 1, 9000, 0),
        (V4, 2, 84, 0),
        (V4, 2, 85, 5),
        (V4, 2, 90, 5),
        (V6, 2, 85, 0),
        (V6, 2, 90, 5),
        (V6, 0, PORT, 5),
    ] {
        let arrived = host.pair.arriving(family, client, port, 5)?;
        assert_eq!(arrived, expected, "client {client} over {family:?} to port {port}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn owners_ports_reasons_times_and_events_are_all_kept() -> Result<()> {
    with_each_release_since(Release::V0_2, |released, current| {
        let host = Host::with_rules(Mode::Generic, RULE)?;
        let old = host.start_binary(released, "")?;
        COMMANDS.iter().try_for_each(|command| old.report(command).map(drop))?;
        assert_eq!(host.pair.arriving(V4, 0, PORT, 20)?, 2);
        wait_until("the refusals to be logged", || {
            Ok(old.report("events")?.to_string().contains("refusal_ended"))
        })?;
        let (listed, lists, old_commands) =
            (Instant::now(), old.report("list")?, old.sandbox().clone());
        old.stop(Signal::SIGTERM)?.success()?;
        let events = array(&old_commands.report(&format!("events {FOLDER}"))?, "events")?;
        for kind in ["start", "ban", "unban", "allow", "reload", "refusal_began", "penalty", "stop"]
        {
            assert!(events.iter().any(|event| event["event"] == kind), "no {kind} in {events:?}");
        }

        // With no agent, the commands read the files themselves.
        assert_same_lists(&lists, &host.report(&format!("list {FOLDER}"))?, listed)?;
        assert_eq!(array(&host.report(&format!("events {FOLDER}"))?, "events")?, events);

        let new = host.start_binary(current, "")?;
        assert_same_lists(&lists, &new.report("list")?, listed)?;
        assert_lists_are_in_force(&host)?;
        for (owner, arriving) in [("ann", 0), ("bob", 1)] {
            new.report(&format!("unban 10.0.1.2 --by {owner}"))?;
            assert_eq!(host.pair.arriving(V4, 1, 9000, 1)?, arriving, "without {owner}'s ban");
        }
        new.stop(Signal::SIGTERM)?.success()?;

        let all = array(&host.report(&format!("events {FOLDER}"))?, "events")?;
        let (kept, added) = all.split_at(events.len());
        assert_eq!(kept, events);
        let added: Vec<_> = added.iter().map(|event| &event["event"]).collect();
        assert_eq!(added, ["start", "unban", "unban", "stop"]);
        Ok(())
    })
}
