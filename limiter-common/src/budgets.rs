//! The fixed limits that no rule sets.

use core::time::Duration;

use crate::meter::Meter;

/// What a fragment takes in the host's reassembly memory, besides its own bytes.
pub const FRAGMENT_OVERHEAD: u32 = 2048;

/// For one source's fragments whose first has not come. The largest datagram fits, in any order and
/// at any usual MTU, and no source gets near the 4 MiB that Linux has for all of them.
pub fn orphan_fragments() -> Meter {
    const BYTES: u64 = 384 << 10;
    Meter::byte_bucket(BYTES, Duration::from_secs(60), BYTES).expect("it fills in a minute")
}

/// For the ICMP that passes although its source is denied or banned.
pub fn exempt_icmp() -> Meter {
    Meter::bucket(100, Duration::from_secs(1), 100).expect("it fills in a second")
}

/// The same for all such sources together.
pub fn all_exempt_icmp() -> Meter {
    Meter::bucket(6400, Duration::from_secs(1), 6400).expect("it fills in a second")
}
