//! The maps that hold buckets, and what keeps them in order.

pub mod extensions;
pub mod filter;
pub mod handover;
mod maps;
mod networks;
mod signals;

pub use self::{
    maps::{KeyMaps, Store, probation_sets},
    signals::Signals,
};
