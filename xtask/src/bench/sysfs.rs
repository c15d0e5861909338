//! The settings of an interface that only sysfs offers.

use anyhow::Result;
use limiter_testbed::{Namespace, Process};

/// Writes `value` to each file in the interface's folder that matches the glob `files`.
pub fn write(namespace: &Namespace, iface: &str, files: &str, value: &str) -> Result<()> {
    // A sysfs lists the interfaces of the network namespace that mounted it.
    let script = format!(
        "mount -t sysfs sysfs /sys
         for file in /sys/class/net/{iface}/{files}; do echo {value} > $file; done"
    );
    let mut command = namespace.command("unshare");
    command.args(["--mount", "sh", "-ec", &script]);
    Process::spawn(command)?.wait()?.success().map(drop)
}
