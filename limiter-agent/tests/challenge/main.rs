//! SYN cookies, truncated DNS replies and repeated SYNs: the real binary, with real sockets and servers.

#[macro_use]
#[path = "../common/modes.rs"]
mod each_mode;

mod agents;
mod clients;
mod dns;
mod floods;
mod lifetime;
mod repeats;
mod rules;
mod scene;
mod servers;
mod transfers;
