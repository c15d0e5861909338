//! The real binary, in namespaces, with real sockets.
//!
//! Most rules here refill so slowly that counts are exact however slow the machine is.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod atomicity;
mod backports;
mod ban_scopes;
mod bans;
mod commands;
mod contention;
mod delay;
mod delay_counts;
mod delay_limits;
mod doctor;
mod exempt_icmp;
mod forwarding;
mod fragments;
mod framing;
mod injector;
mod interfaces;
mod lifecycle;
mod limiting;
mod merged;
mod migrating;
mod mistakes;
mod modes;
mod nat64;
mod pin;
mod preempt_rt;
mod privileges;
mod recreated;
mod refusal_cache;
mod reject;
mod reload;
mod reporting;
mod requests;
mod requests_placed;
mod requests_proxied;
mod rules;
mod scene;
mod strangers;
mod unparsed;
mod web;
