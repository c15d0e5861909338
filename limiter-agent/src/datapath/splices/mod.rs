//! The connections whose handshake the kernel answered with a cookie.

mod frames;
mod keeper;
mod openings;
mod refused;
mod table;
mod tending;

pub use self::{
    keeper::Keeper,
    table::{SpliceMaps, Splices},
    tending::{Census, Tender},
};
