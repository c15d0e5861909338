//! This boot, and a clock that counts from it. Unlike the wall clock, nobody can set that one.

use std::{fs, sync::LazyLock, time::Duration};

use nix::time::{ClockId, clock_gettime};

/// Differs for each boot. `None` without `/proc`.
pub fn id() -> Option<&'static str> {
    static ID: LazyLock<Option<String>> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
    ID.as_deref().map(str::trim)
}

/// It includes any time for which the host was suspended.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into()
}

/// When the host booted, by the wall clock as that is set now.
pub fn time() -> jiff::Timestamp {
    jiff::Timestamp::now() - uptime()
}
