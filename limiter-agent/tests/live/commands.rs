//! `status`, `explain`, `refill` and `reload`, and the socket that they use.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, Family::V6, Link, Signal, xdp::Mode};
use serde_json::json;

use crate::common::{CONFIG, Host, assert_mentions, failure};
use crate::scene::{Scene, TEN_AN_HOUR};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn status_shows_interfaces_rules_and_counts() -> Result<()> {
    let mut scene = Scene::new(Mode::Native, "--rate 2/hour")?;
    scene.send(V4, 0, 5)?;
    scene.assert_totals(2, 3)?;
    let status = scene.agent.report("status")?;
    assert_eq!(
        status["interfaces"],
        json!([{"name": "server0", "mode": "native", "attached": true}])
    );
    assert_eq!(
        (&status["rules"][0]["packets"]["dropped"], &status["keys"]),
        (&json!(3), &json!(1))
    );
    let text = scene.agent.sandbox().run("status")?.success()?;
    assert_mentions(
        &text,
        &["server0: attached in native mode", "3 dropped, 2 passed", "keys: 1 of 262144"],
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn refill_ends_what_explain_shows() -> Result<()> {
    let mut scene = Scene::new(Mode::Native, "--rate 2/hour --penalty 1day")?;
    let (sandbox, client) = (scene.agent.sandbox().clone(), scene.pair.link.client_ip(V6, 1));
    [0, 2].into_iter().try_for_each(|client| scene.send(V6, client, 5))?;
    scene.assert_totals(4, 6)?;
    let explain = || sandbox.run(&format!("explain {client}"))?.success();
    assert_mentions(&explain()?, &["key fd00:0:0:1::/64: 0 of 2 tokens", "under a penalty"]);

    sandbox.run(&format!("refill {client}"))?.success()?;
    assert!(explain()?.ends_with("2 of 2 tokens\n"));
    [0, 2].into_iter().try_for_each(|client| scene.send(V6, client, 5))?;
    scene.assert_totals(6, 14)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn explain_names_every_list_and_only_the_rules_that_apply() -> Result<()> {
    let config = "deny = '10.0.0.0/8'\n[groups]\nlan = '10.1.0.0/16'\n\
        [[rule]]\nport = 1\nrate = 5\nkey = 'group'\n[[rule]]\nport = 2\nrate = 5\nexcept = 'lan'";
    let Scene { agent, pair: _pair, .. } = Scene::configured(config, &[])?;
    for command in ["ban 10.1.0.0/24", "ban 10.2.0.0/24", "allow 10.1.0.1"] {
        agent.report(command)?;
    }
    let found = agent.report("explain 10.1.0.1")?;
    assert_eq!((&found["deny"], &found["groups"]), (&json!(["10.0.0.0/8"]), &json!(["lan"])));
    assert_eq!(
        found["bans"],
        json!([{"prefix": "10.1.0.0/24", "seconds_left": null, "by": "cli"}])
    );
    assert_eq!(found["allowances"][0]["prefix"], "10.1.0.1/32");
    assert_eq!((&found["buckets"][0]["key"], &found["buckets"][1]), (&json!("lan"), &json!(null)));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn reload_reports_a_bad_file_to_its_caller() -> Result<()> {
    let Scene { agent, pair: _pair, .. } = Scene::configured("[[rule]]\nport = 1\nrate = 5", &[])?;
    assert_eq!(agent.report("reload")?["message"], "reloaded 1 rule");
    agent.sandbox().write(CONFIG, "[[rule]]\nport = 1\nrtae = 5")?;
    assert_mentions(&failure(agent.sandbox(), "reload", 2)?, &["limiter.toml:3", "old rules stay"]);
    assert_eq!(agent.report("status")?["reload_ok"], false);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_socket_is_for_root_and_for_one_agent_at_a_time() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    Link::connect(&pair.client, &pair.server, 1)?;
    assert_mentions(&failure(&sandbox, "status", 1)?, &["no agent is running"]);

    Agent::start_in(&sandbox, TEN_AN_HOUR)?.stop(Signal::SIGKILL)?;
    assert_mentions(&failure(&sandbox, "list", 1)?, &["no agent is running"]);
    let first = Agent::start_in(&sandbox, TEN_AN_HOUR)?;
    let socket = sandbox.host_path("/run/limiter/control.sock");
    assert_eq!(socket.metadata()?.permissions().mode() & 0o777, 0o600);
    assert_mentions(&sandbox.run_unprivileged("status")?.stderr, &["sudo"]);

    let second = "--iface server1 --port 1 --rate 1 --metrics off";
    let refused = failure(&sandbox, &format!("{second} --control /run/limiter/control.sock"), 1)?;
    assert_mentions(&refused, &["another agent", "--control"]);
    assert_mentions(
        &Agent::start_in(&sandbox, second)?.log()?,
        &["another agent", "--control", "--state-dir"],
    );
    assert_eq!(first.report("status")?["interfaces"][0]["name"], "server0");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn explain_knows_of_new_key_rate_and_of_the_rules_prefix_length() -> Result<()> {
    let mut scene = Scene::new(
        limiter_testbed::xdp::Mode::Tc,
        "--rate 1/hour --new-key-rate 1/hour --ipv4-prefix 24",
    )?;
    scene.send(limiter_testbed::Family::V4, 0, 2)?;
    scene.assert_totals(1, 1)?;
    let explain = |what: &str| scene.agent.sandbox().run(&format!("explain {what}"))?.success();
    assert_mentions(&explain("10.0.1.2")?, &["refused for", "all of 10.0.1.0/24 shares"]);
    assert_mentions(&explain("10.0.2.1")?, &["refused for", "over its new_key_rate"]);
    assert_mentions(&explain("10.0.0.0/16")?, &["a bucket for each /24", "only about 10.0.0.0/24"]);
    Ok(())
}
