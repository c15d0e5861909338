//! The commands with no agent.

use std::thread;

use anyhow::Result;
use limiter_testbed::{Family::V4, Signal};

use crate::common::{PORT, assert_mentions};
use crate::{FOLDER, new_host};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn changes_go_to_the_folder_and_apply_at_the_next_start() -> Result<()> {
    let host = new_host()?;
    let agent = host.start("--rate 2/hour")?;
    host.output(&format!("ban 10.0.1.1 {FOLDER}"))?;
    assert_eq!(host.pair.arriving(V4, 0, PORT, 5)?, 0);
    agent.stop(Signal::SIGTERM)?;

    assert_mentions(
        &host.sandbox.run("unban 10.0.1.1")?.stderr,
        &["no agent is running", "--state-dir"],
    );
    for command in
        ["unban 10.0.1.1", "ban 10.0.1.2 --by ann --for 1h", "allow 10.0.2.1 --reason ours"]
    {
        assert_mentions(
            &host.output(&format!("{command} {FOLDER}"))?,
            &["applies at its next start"],
        );
    }
    let listed = host.report(&format!("list {FOLDER}"))?;
    assert_eq!([&listed["bans"][0]["by"], &listed["allowances"][0]["reason"]], ["ann", "ours"]);
    assert_eq!(host.kinds(FOLDER)?[3..], ["unban", "ban", "allow"]);

    let _agent = host.start("--rate 2/hour")?;
    let arriving = [0, 1, 2].map(|client| host.pair.arriving(V4, client, PORT, 5).unwrap());
    assert_eq!(arriving, [2, 0, 5]);
    let elsewhere =
        host.sandbox.run(&format!("ban 192.0.2.1 {FOLDER} --control /run/other.sock"))?;
    assert_mentions(&elsewhere.stderr, &["an agent is using /var/lib/limiter"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn no_ban_is_lost_while_agents_start_and_stop() -> Result<()> {
    let host = new_host()?;
    let banned = thread::scope(|scope| {
        let agents = scope.spawn(|| {
            (0..5).try_for_each(|_| {
                let log = host.start("--rate 1")?.stop(Signal::SIGTERM)?.stderr;
                anyhow::ensure!(!log.contains("carrying on without"), "{log}");
                Ok(())
            })
        });
        let mut count = 0;
        while !agents.is_finished() {
            host.output(&format!("ban 11.0.{}.{} {FOLDER}", count / 256, count % 256))?;
            count += 1;
        }
        agents.join().unwrap().map(|()| count)
    })?;
    assert_eq!(host.output(&format!("list {FOLDER}"))?.lines().count(), banned);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_new_folder_is_pointed_out_and_anothers_folder_keeps_its_owner() -> Result<()> {
    let host = new_host()?;
    assert_mentions(
        &host.sandbox.run(&format!("unban 192.0.2.1 {FOLDER}"))?.stderr,
        &["there is no folder"],
    );
    assert_mentions(
        &host.output("ban 192.0.2.1 --state-dir /var/lib/typo")?,
        &["/var/lib/typo is new"],
    );
    host.sandbox.exec("install", "-d -o nobody /var/lib/limiter")?;
    host.output(&format!("ban 192.0.2.1 --by ann {FOLDER}"))?;
    assert_eq!(host.kinds(FOLDER)?, ["ban"]);
    assert_eq!(host.sandbox.exec("find", "/var/lib/limiter ! -user nobody")?, "");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn several_bans_of_a_first_releases_file_are_lifted_on_a_full_disk() -> Result<()> {
    let host = new_host()?;
    host.sandbox.exec("mount", "-t tmpfs -o size=1m tmpfs /var/lib")?;
    (1..=3).try_for_each(|it| host.output(&format!("ban 192.0.2.{it} {FOLDER}")).map(drop))?;
    assert!(host.sandbox.exec("cp", "/dev/zero /var/lib/filler").is_err());
    host.output(&format!("unban 192.0.2.1 192.0.2.2 {FOLDER}"))?;
    assert_eq!(host.output(&format!("list {FOLDER}"))?.lines().count(), 1);
    Ok(())
}
