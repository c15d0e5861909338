//! The real binary on real traffic. It is in this suite because an arm64 guest runs no other.

use anyhow::Result;
use limiter_testbed::{MainJob, Sandbox};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_binary_limits_an_abuser_and_spares_a_polite_client() -> Result<()> {
    // `cargo xtask vm` names the binary that is shipped.
    let binary =
        std::env::var("LIMITER_AGENT").unwrap_or(env!("CARGO_BIN_EXE_limiter-agent").into());
    let job = MainJob::new()?;
    let sandbox = Sandbox::new(binary, job.server())?;
    job.run(sandbox.command(MainJob::FLAGS)).map(drop)
}
