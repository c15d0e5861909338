//! What the agent asks of Linux, other than BPF. Nothing here knows about rules or buckets.

pub(crate) mod boot;
pub(crate) mod descriptors;
pub(crate) mod disk;
pub(crate) mod fallback;
pub mod interfaces;
pub(crate) mod json_lines;
pub(crate) mod kernel;
pub(crate) mod lock;
pub(crate) mod logging;
pub(crate) mod memory;
pub(crate) mod netlink;
pub mod panics;
pub(crate) mod privileges;
pub(crate) mod siblings;
pub(crate) mod sockets;
pub(crate) mod spool;
pub(crate) mod systemd;
