//! Reading what the kernel puts in a ring buffer.
//!
//! Ordering: aya reads the kernel's position and each record's header with `Acquire`, and frees a record's
//! room with `Release`.

use std::{marker::PhantomData, os::fd::BorrowedFd, time::Duration};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::Pod;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

use super::table::{Open, open_as};

/// Each record starts with a `T`.
pub struct Ring<T>(RingBuf<MapData>, PhantomData<T>);

impl<T> Open for Ring<T> {
    fn open(map: BorrowedFd) -> Result<Self> {
        Ok(Self(open_as(map)?, PhantomData))
    }
}

impl<T: Pod> Ring<T> {
    /// Shows `take` up to `most` records, each with the bytes that follow its `T`. The room of each is
    /// freed only after `take` returns.
    pub fn drain(&mut self, most: usize, mut take: impl FnMut(T, &[u8])) -> usize {
        let mut take_next = || {
            let record = self.0.next()?;
            let (head, rest) = record.split_at(size_of::<T>());
            take(bytemuck::pod_read_unaligned(head), rest);
            Some(())
        };
        (0..most).map_while(|_| take_next()).count()
    }

    /// Until there is a record, or for `longest`.
    pub fn wait(&self, longest: Duration) -> Result<()> {
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&longest.try_into()?)) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
