//! An array's memory, reached without system calls.

use std::{
    io,
    marker::PhantomData,
    ops::Deref,
    os::fd::{AsRawFd, BorrowedFd},
    sync::atomic::AtomicU64,
};

use limiter_common::{
    open::Header,
    queue::Queue,
    simulation::Simulation,
    state::{Extension, Occupancy, Signals},
    tcp::cookie::Issuer,
};
use memmap2::{MmapOptions, MmapRaw};

/// # Safety
///
/// The type must be made of atomic words alone.
pub unsafe trait Atomic {}

macro_rules! atomic {
    ($($shared:ty),+) => {
        // SAFETY: each has only fields of its `Word`.
        $(unsafe impl Atomic for $shared {})+
    };
}
atomic!(AtomicU64, Queue<AtomicU64>, Simulation<AtomicU64>, Header<AtomicU64>);
atomic!(Occupancy<AtomicU64>, Extension<AtomicU64>, Signals<AtomicU64>, Issuer<AtomicU64>);

// SAFETY: so are its elements.
unsafe impl<T: Atomic, const N: usize> Atomic for [T; N] {}

pub struct Mapped<T>(MmapRaw, PhantomData<T>);

impl<T: Atomic> Mapped<T> {
    /// The kernel refuses if the array is too small.
    pub fn new(array: BorrowedFd) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(size_of::<T>()).map_raw(array.as_raw_fd())?, PhantomData))
    }
}

pub struct MappedWords(MmapRaw);

impl MappedWords {
    pub fn new(array: BorrowedFd, words: usize) -> io::Result<Self> {
        MmapOptions::new().len(words * size_of::<u64>()).map_raw(array.as_raw_fd()).map(Self)
    }
}

impl Deref for MappedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping starts on a page, lives as long as `self`, and is only used atomically.
        unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>())
        }
    }
}

impl<T: Atomic> Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping starts on a page, lives as long as `self`, and is only used atomically.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
