//! A kernel whose version is lower than its features, as Red Hat's is.

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, Pair, Process, Sandbox, UdpSink};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_kernel_that_calls_itself_old_is_used_for_all_that_it_can_do() -> Result<()> {
    let (pair, binary) = (Pair::new()?, env!("CARGO_BIN_EXE_limiter-agent"));
    let sandbox = Sandbox::new(binary, &pair.server)?;
    let rules = "[[rule]]\nport = 8080\nrate = '10/hour'\n\
                 [[rule]]\nport = 80\nrate = 1\nunit = 'requests'\n\
                 [[rule]]\nport = 81\nrate = 1\nunit = 'connections'\nchallenge = 'always'\n\
                 [[rule]]\nport = 82\nrate = 1\nalgorithm = 'leaky-bucket'\n";
    sandbox.write("/run/limiter.toml", format!("iface = 'server0'\n{rules}"))?;
    let as_old = |command| {
        sandbox.command_for(
            "/usr/bin/setarch",
            &format!("--uname-2.6 {binary} {command} --config /run/limiter.toml"),
        )
    };
    let said = Process::spawn(as_old("doctor"))?.wait()?.success()?;
    assert!(said.contains("Linux 2.6") && !said.contains("lacks"), "{said}");

    let agent = Agent::start_unheard(&sandbox, as_old(""))?;
    agent.wait_for_log("ready")?;
    assert!(agent.metrics()?.contains("mode=\"tc\"} 1"), "{}", agent.log()?);
    let mut sink = UdpSink::bind(&pair.server, 8080)?;
    pair.send_udp(V4, 0, 8080, 100)?;
    assert_eq!(sink.wait_for(10)?, 10);
    Ok(())
}
