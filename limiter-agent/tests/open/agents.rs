//! A cap across reloads, and from one agent to the next.

use anyhow::Result;
use limiter_testbed::Signal;

use crate::common::WITH_PIN;
use crate::scene::{CAP, RULE, Stage, abort};

at_each_home!(
    a_reload_adds_raises_rekeys_and_removes_a_cap,
    a_pinned_cap_refuses_and_frees_with_no_agent_and_the_next_takes_it_over,
);

fn a_reload_adds_raises_rekeys_and_removes_a_cap(stage: Stage) -> Result<()> {
    const NO_CAP: &str = "unit = 'connections'\nrate = 1000";
    let agent = stage.start(NO_CAP)?;
    let mut held = stage.open(0, 2)?;
    stage.reload(RULE)?;
    held.extend(stage.fill(0, CAP - 2)?);
    stage.reload(&RULE.replace('4', "6"))?;
    held.extend(stage.fill(0, 2)?);
    stage.reload(&(RULE.replace('4', "7") + "\nkey = 'all'"))?;
    held.extend(stage.fill(2, 1)?);
    stage.reload(&format!("{RULE}\nkey = 'all'\nexcept = '{}'", stage.client(0)))?;
    held.extend(stage.fill(2, CAP - 1)?);
    stage.reload(NO_CAP)?;
    held.extend(stage.open(2, 3)?);
    assert!(!agent.metrics()?.contains("limiter_open_connections"));
    held.iter().try_for_each(|connection| connection.exchange(100))
}

fn a_pinned_cap_refuses_and_frees_with_no_agent_and_the_next_takes_it_over(
    stage: Stage,
) -> Result<()> {
    let agent = stage.start_with(RULE, WITH_PIN)?;
    let mut held = stage.fill(0, CAP)?;
    limiter_testbed::wait_until("the server to be seen", || Ok(!crate::scene::is_blind(&agent)?))?;
    agent.stop(Signal::SIGKILL)?;
    stage.assert_full(0)?;
    abort(held.remove(0).server)?;
    stage.wait_until_held(CAP - 1)?;
    held.extend(stage.fill(0, 1)?);
    let _others = stage.fill(2, CAP)?;

    let agent = stage.start_with(RULE, WITH_PIN)?;
    assert_eq!(agent.metric(r#"limiter_open_connections{rule="web"}"#)?, 2 * CAP as u64);
    stage.assert_full(0)?;
    stage.host.sandbox.run(&format!("detach {WITH_PIN}"))?.success()?;
    assert!(!stage.host.sandbox.exec("ls", "/sys/fs/bpf")?.contains("limiter"));
    stage.open(0, 1).map(drop)
}
