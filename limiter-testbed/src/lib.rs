//! Network namespaces, traffic and agent processes for the tests, the demo and the benchmark.
//! Internal to this workspace.
//!
//! Namespaces are held only by file descriptors, and children die with this process, so even
//! SIGKILL leaves no interface or process behind. No namespace has a route out.

mod agent;
mod caddy;
mod connection;
mod container;
pub mod cpus;
mod dns;
mod faults;
mod fleet;
pub mod frames;
mod link;
mod main_job;
mod namespace;
mod nginx;
pub mod path;
mod process;
mod redis;
mod release;
mod sandbox;
mod sender;
mod sink;
mod sys;
mod tap;
mod traffic;
mod usage;
mod wait;
pub mod xdp;

pub use agent::Agent;
pub use caddy::{Caddy, Certificate};
pub use connection::{Connection, Listener};
pub use container::Container;
pub use dns::DnsServer;
pub use faults::with_fault;
pub use fleet::{Fleet, Node};
pub use link::{Family, Link, Pair};
pub use main_job::MainJob;
pub use namespace::Namespace;
pub use nginx::Nginx;
pub use nix::sys::signal::Signal;
pub use process::{Outcome, Process, raise_descriptor_limit};
pub use redis::Redis;
pub use release::Release;
pub use sandbox::Sandbox;
pub use sender::PacketSender;
pub use sink::UdpSink;
pub use tap::Tap;
pub use wait::{PATIENCE, wait_until};
