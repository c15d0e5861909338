//! Values that each CPU has for itself, for what does not fit in the 512 bytes of stack.
//!
//! Ordering: a CPU sees its own accesses in order, so only the compiler has to be held back.

use aya_ebpf::maps::PerCpuArray;
use bytemuck::Zeroable;

use super::atomic::Word;

/// The value comes first, where the agent reads it.
#[repr(C)]
pub struct Borrowable<T> {
    value: T,
    is_borrowed: Word,
}

/// Like a `RefCell` for each CPU. One run of a program can start inside another, as when a program
/// sends a copy of its frame, so a flag says whether the value is in use.
#[repr(transparent)]
pub struct PerCpu<T>(PerCpuArray<Borrowable<T>>);

// SAFETY: like a mutex, it lets only one borrower at a time reach a value.
unsafe impl<T: Send> Sync for PerCpu<T> {}

/// The only access to this CPU's value, until it is dropped.
pub struct Borrowed<T>(*mut Borrowable<T>);

impl<T: Zeroable> PerCpu<T> {
    pub const fn with_max_entries(entries: u32, flags: u32) -> Self {
        Self(PerCpuArray::with_max_entries(entries, flags))
    }

    pub const fn new() -> Self {
        Self::with_max_entries(1, 0)
    }

    /// `None` if the value is in use.
    #[inline(always)]
    pub fn borrow(&self) -> Option<Borrowed<T>> {
        self.borrow_at(0)
    }

    #[inline(always)]
    pub fn borrow_at(&self, index: u32) -> Option<Borrowed<T>> {
        let cell = self.0.get_ptr_mut(index)?;
        // SAFETY: the map outlives the program's run, and this refers only to the flag.
        let was_borrowed = unsafe { &(*cell).is_borrowed }.swap(1);
        if was_borrowed == 0 { Some(Borrowed(cell)) } else { None }
    }

    /// Like [`PerCpu::borrow`] without its atomic instruction, which costs a few nanoseconds.
    ///
    /// # Safety
    ///
    /// The scheduler must not be able to switch this CPU to another run that uses the map. Two runs
    /// could then both find the flag clear. An interrupt does no harm, because its run ends first.
    #[inline(always)]
    pub unsafe fn borrow_unpreempted(&self) -> Option<Borrowed<T>> {
        let cell = self.0.get_ptr_mut(0)?;
        // SAFETY: the map outlives the program's run, and this refers only to the flag.
        let flag = unsafe { &(*cell).is_borrowed };
        let was_borrowed = flag.get();
        flag.set(1);
        keep_order();
        if was_borrowed == 0 { Some(Borrowed(cell)) } else { None }
    }
}

impl<T> Borrowed<T> {
    #[inline(always)]
    pub fn get(&mut self) -> &mut T {
        // SAFETY: the value starts as zeros, which are a `T`. The flag makes this the only reference.
        unsafe { &mut (*self.0).value }
    }
}

impl<T> Drop for Borrowed<T> {
    #[inline(always)]
    fn drop(&mut self) {
        keep_order();
        // SAFETY: the map outlives the program's run, and this refers only to the flag.
        unsafe { &(*self.0).is_borrowed }.set(0);
    }
}

/// Keeps the compiler from moving an access to the value across a write of the flag.
#[inline(always)]
fn keep_order() {
    // SAFETY: it holds no instruction.
    unsafe { core::arch::asm!("") }
}
