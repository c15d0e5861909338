//! tc mode on kernels with and without TCX.

use anyhow::Result;
use limiter_testbed::xdp::{self, Mode, Program};
use limiter_testbed::{Pair, Sandbox};

use crate::checks::{RULE, assert_limits, kernel};
use crate::common::BINARY;

#[test]
fn tc_mode_limits_from_linux_6_6_and_is_refused_before_leaving_nothing() -> Result<()> {
    let pair = Pair::new()?;
    let server = &pair.server;
    let _theirs = Program::pass_all()?.attach(server, "server0", Mode::Generic)?;
    let state = || anyhow::Ok((xdp::attached(server, "server0")?, server.exec("tc", "qdisc")?));
    let before = state()?;

    if kernel()? >= (6, 6) {
        assert_limits(&pair, Mode::Tc, 32)?;
    } else {
        let sandbox = Sandbox::new(BINARY, server)?;
        for mode in ["tc", "auto"] {
            let outcome = sandbox.run(&format!("--iface server0 --mode {mode} {RULE}"))?;
            assert_eq!(outcome.status.code(), Some(1), "{}", outcome.stderr);
            assert!(outcome.stderr.contains("Linux 6.6"), "{}", outcome.stderr);
        }
    }
    // Without TCX, a tc program could only hang from a new qdisc.
    assert_eq!(state()?, before);
    Ok(())
}
