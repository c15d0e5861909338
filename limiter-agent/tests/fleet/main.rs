//! Three agents and a real Redis.

#[path = "../common/mod.rs"]
mod common;

mod connecting;
mod load;
mod outages;
mod scene;
mod sharing;
mod troubles;
