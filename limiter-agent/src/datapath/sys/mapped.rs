//! An array's first value, reached without system calls.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    sync::atomic::AtomicU64,
};

use memmap2::{MmapOptions, MmapRaw};

pub struct Mapped(MmapRaw);

impl Mapped {
    pub fn new(array: BorrowedFd, bytes: usize) -> io::Result<Self> {
        MmapOptions::new().len(bytes).map_raw(array.as_raw_fd()).map(Self)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping starts on a page, lives as long as `self`, and is only used atomically.
        unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>())
        }
    }
}
