//! What has happened, on disk: the [`writer`], and the [`reader`] behind `events`.
//!
//! There are three streams, each with its own share of the disk, so that a flood pushes out no ban. Each
//! is a row of numbered files, of a JSON record a line, whose oldest is deleted to make room.

mod crowd;
mod event;
mod log;
mod reader;
pub mod refusals;
mod stream;
mod writer;

pub use self::{
    event::{Event, now},
    log::Log,
    reader::Reader,
    stream::Stream,
};
