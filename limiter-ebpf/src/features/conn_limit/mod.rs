//! `max_open`, as [`limiter_common::open`] describes it.
//!
//! Each key has a list of its connections in [`lists`], and [`sockets`] finds out which of them are over.
//! [`admission`] gives a packet a place on the list, which is called a slot. The agent learns where the
//! sockets are from [`samples`], and reaches the lists through [`command`].

mod admission;
pub mod command;
mod lists;
mod lock;
mod samples;
mod sockets;

pub use self::{
    admission::{
        Room, follow, glance, judges_opening, look_for_slot, rules_following, settle_slots,
        take_slot,
    },
    lists::Visit,
};
