//! QUIC, reflection, ping, countries and HTTPS: the real binary, with real clients and servers.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod geo;
mod https;
mod merged;
mod quic;
mod reflection;
