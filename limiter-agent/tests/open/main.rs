//! `max_open` and `ban --close`: the real binary, with real sockets, on the host and in a container.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
#[macro_use]
mod scene;

mod agents;
mod closing;
mod counting;
mod exactness;
mod rules;
mod servers;
mod walkthrough;
