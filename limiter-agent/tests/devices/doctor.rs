//! What `doctor` says of this kernel.

use anyhow::Result;

use crate::checks::{RULE, kernel};
use crate::common::Host;

#[test]
fn doctor_knows_that_requests_need_linux_6_6() -> Result<()> {
    let (host, is_too_old) = (Host::new()?, kernel()? < (6, 6));
    let outcome = host.sandbox.run(&format!("doctor --iface server0 --unit requests {RULE}"))?;
    assert_eq!(outcome.status.success(), !is_too_old, "{outcome:?}");
    assert_eq!(outcome.stdout.contains("needs Linux 6.6"), is_too_old, "{outcome:?}");
    Ok(())
}
