//! SIGHUP.

use std::time::Instant;

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, Signal, wait_until};

use crate::common::{CONFIG, PORT, assert_mentions};
use crate::scene::{Scene, verdicts};

const OTHER_RULE: &str = "[[rule]]\nport = 53\nrate = 1\n";

fn rule(limit: &str) -> String {
    format!("[[rule]]\nname = 'default'\nport = 8080\n{limit}\n")
}

pub fn reload(agent: &mut Agent, config: &str) -> Result<()> {
    let outcomes =
        |log: String| log.matches("] reloaded").count() + log.matches("reload failed").count();
    let before = outcomes(agent.log()?);
    agent.sandbox().write(CONFIG, config)?;
    agent.signal(Signal::SIGHUP)?;
    wait_until("the reload", || Ok(outcomes(agent.log()?) > before))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_bad_file_changes_nothing_and_a_good_one_frees_a_source() -> Result<()> {
    let mut scene = Scene::configured(&rule("rate = '1/day'"), &[])?;
    scene.send(V4, 0, 3)?;
    for (bad, cause) in [
        (rule("rate = 100") + "[[rule]]\nprot = 1", "limiter.toml:6: unknown setting"),
        (format!("max_keys = 9\n{}", rule("rate = 100")), "max_keys changed"),
    ] {
        reload(&mut scene.agent, &bad)?;
        assert_mentions(&scene.agent.log()?, &[cause]);
        assert_eq!(scene.agent.metric("limiter_reload_ok")?, 0);
        scene.send(V4, 0, 3)?;
    }
    scene.assert_totals(1, 8)?;

    reload(&mut scene.agent, &rule("rate = 100"))?;
    assert_eq!(scene.agent.metric("limiter_reload_ok")?, 1);
    scene.send(V4, 0, 3)?;
    scene.assert_totals(4, 8)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn through_a_thousand_reloads_under_a_flood_the_bound_holds_and_memory_is_flat() -> Result<()> {
    let limited = rule("rate = 50\nburst = 10");
    let files = [format!("{OTHER_RULE}{limited}"), limited.clone()];
    let Scene { pair, mut agent, mut sink } = Scene::configured(&limited, &[])?;
    let started = Instant::now();
    let mut usage_after = |reloads| {
        files.iter().cycle().take(reloads).try_for_each(|file| reload(&mut agent, file))?;
        anyhow::Ok((agent.resident_bytes()?, agent.kernel_bytes()?, agent.descriptors()?))
    };
    let (sent, (early, late)) =
        pair.under_flood(PORT, || Ok((usage_after(100)?, usage_after(900)?)))?;
    let (passed, dropped) = verdicts(&agent, sent)?;
    assert_eq!((passed + dropped, sink.wait_for(passed)?), (sent, passed));
    assert!(passed as f64 <= 10.0 + 50.0 * started.elapsed().as_secs_f64());
    assert!(late.0 < early.0 + 4_000_000, "resident memory grew from {} to {}", early.0, late.0);
    assert_eq!((late.1, late.2), (early.1, early.2));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_finds_a_new_included_file_in_another_users_folder() -> Result<()> {
    let pair = limiter_testbed::Pair::new()?;
    let sandbox = limiter_testbed::Sandbox::new(env!("CARGO_BIN_EXE_limiter-agent"), &pair.server)?;
    sandbox.exec("/usr/bin/install", "-d -o daemon -g daemon -m 700 /run/app /run/app/conf.d")?;
    sandbox.write("/run/limiter.toml", "iface = 'server0'\ninclude = 'app/conf.d/*.toml'")?;
    let agent = limiter_testbed::Agent::start_in(&sandbox, "--config /run/limiter.toml")?;
    sandbox.write("/run/app/conf.d/a.toml", "[[rule]]\nname = 'late'\nport = 80\nrate = 1")?;
    sandbox.run("reload")?.success()?;
    assert_eq!(agent.report("status")?["rules"][0]["name"], "late");
    let refused = sandbox.run_unprivileged("check --config /run/limiter.toml")?;
    assert!(refused.stderr.contains("Permission denied"), "{refused:?}");
    Ok(())
}
