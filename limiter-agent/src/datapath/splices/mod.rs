//! The connections whose handshake the kernel answered with a cookie.

mod frames;
mod table;
mod tending;

pub use self::{
    table::{SpliceMaps, Splices},
    tending::{Census, Tender},
};
