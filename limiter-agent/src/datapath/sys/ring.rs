//! Reading what the kernel puts in a ring buffer.

use std::{os::fd::BorrowedFd, time::Duration};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

use super::table::open_as;

pub struct Ring(RingBuf<MapData>);

impl Ring {
    pub fn new(map: BorrowedFd) -> Result<Self> {
        open_as(map).map(Self)
    }

    /// Shows `take` up to `most` records. The room of each is freed only after `take` returns.
    pub fn drain(&mut self, most: usize, mut take: impl FnMut(&[u8])) -> usize {
        (0..most).map_while(|_| self.0.next().map(|record| take(&record))).count()
    }

    /// Until there is a record, or for `longest`.
    pub fn wait(&self, longest: Duration) -> Result<()> {
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&longest.try_into()?)) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
