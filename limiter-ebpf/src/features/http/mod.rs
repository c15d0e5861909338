//! Rules that count HTTP requests: [`read`]ing a request, and [`refuse`]ing one. A [`flow`] is what is
//! remembered of a connection between its segments.

pub mod body;
mod exchange;
pub mod flow;
pub mod openings;
pub mod read;
pub mod refuse;
mod respond;
mod scan;

pub use self::exchange::EXCHANGE;
