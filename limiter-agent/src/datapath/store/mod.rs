//! The maps that hold buckets, and what keeps them in order.

pub mod filter;
pub mod handover;
mod maps;
mod signals;

pub use self::{
    maps::{KeyMaps, Store, probation_sets},
    signals::Signals,
};
