//! The kernel's lists of open connections, and its view of the socket tables.

mod multipath;
mod prober;
mod tables;

pub use self::{
    multipath::{Multipath, OwnSegments},
    prober::{Approach, Prober},
    tables::{OpenMaps, OpenTables, ServerRecord},
};
