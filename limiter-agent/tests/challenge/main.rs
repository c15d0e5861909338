//! SYN cookies, truncated DNS replies and repeated SYNs: the real binary, with real sockets and servers.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod agents;
mod clients;
mod crashes;
mod dns;
mod floods;
mod lifetime;
mod losses;
mod promises;
mod repeats;
mod rules;
mod scene;
mod servers;
mod transfers;
