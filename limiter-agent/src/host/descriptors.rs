//! The limit on open files. Each protected interface takes up to four, and a pin doubles that for a moment.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Left for reloads, commands and scrapes, however many interfaces there are.
const RESERVE: u64 = 384;

/// Raises the soft limit, which is often 1,024, to the hard one.
pub fn raise_limit() {
    let hard = getrlimit(Resource::Nofile).maximum;
    // If a sandbox forbids this, `check_reserve` says what comes of it.
    setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }).ok();
}

/// Fails if `newest` has eaten into the reserve. Its number tells, since Linux gives out the lowest that is free.
pub fn check_reserve(newest: BorrowedFd) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let is_within = (newest.as_raw_fd() as u64) < limit - RESERVE.min(limit / 4);
    is_within.then_some(()).ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
}
