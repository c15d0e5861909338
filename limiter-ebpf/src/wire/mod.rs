//! The protocols: reading a frame into a [`packet::Packet`], and writing a reply. Nothing here knows
//! of rules or buckets.

pub mod checksum;
pub mod draft;
pub mod hook;
mod ip;
mod link;
pub mod options;
pub mod packet;
pub mod parse;
mod reader;
pub mod segment;
mod transport;
