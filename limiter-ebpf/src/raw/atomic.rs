//! Words that several CPUs share.
//!
//! [`Word::get`] and [`Word::set`] are plain accesses. x86-64 keeps those in order, except that a read may
//! pass an earlier write. arm64 may reorder any two that are to different words, even across a branch.
//! Linux 6.1 has no BPF instruction for a barrier, an acquiring read or a releasing write, so order has to
//! come from an atomic.
//!
//! The arm64 JIT makes a fetching atomic a full barrier: `ldaddal`, `ldsetal`, `swpal` or `casal`, or on a
//! CPU without those, a loop of `ldxr` and `stlxr` and then `dmb ish`. An atomic that does not fetch
//! (`stadd`, `stset`) orders nothing. Nor can a compare-and-swap that fails be relied on: it writes
//! nothing, and the loop skips its `dmb`.
//!
//! For `-Ctarget-cpu=v3`, LLVM picks the form by the ordering, and `SeqCst` fetches even if the result is
//! unused. So every atomic here is a full barrier, except a failed [`Word::compare_and_swap`]. Do not
//! weaken one to `Relaxed`: that does not fetch, and in LLVM 22 such an addition returns the wrong value.
//!
//! The functions with `order` in their names add an atomic on arm64, and nothing on x86-64. They do not
//! keep a read behind an earlier write there.

use core::{
    cell::UnsafeCell,
    intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg, atomic_or, atomic_xadd, atomic_xchg},
};

use limiter_common::tcp::splice::Load;

const KEEPS_ORDER: bool = cfg!(bpf_target_arch = "x86_64");

/// Keeps earlier accesses ahead of later ones. On arm64 it takes a word of stack.
#[inline(always)]
pub fn order_accesses() {
    order_accesses_with(&mut 0);
}

/// Like [`order_accesses`], with a word that the caller has to itself. The word keeps its value.
#[inline(always)]
pub fn order_accesses_with(own: &mut u64) {
    if !KEEPS_ORDER {
        let value = *own;
        // SAFETY: the pointer is to a live, aligned word.
        unsafe { atomic_xchg::<u64, { SeqCst }>(core::ptr::from_mut(own), value) };
    }
}

/// The number of the CPU that the program runs on.
#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { aya_ebpf::helpers::generated::bpf_get_smp_processor_id() }
}

#[derive(bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Word(UnsafeCell<u64>);

// SAFETY: every access is to the whole word at once.
unsafe impl Sync for Word {}

impl Load for Word {
    #[inline(always)]
    fn load(&self) -> u64 {
        self.get()
    }

    #[inline(always)]
    fn load_in_order(&self) -> u64 {
        self.get_in_order()
    }
}

impl Word {
    #[inline(always)]
    pub fn get_all<const N: usize>(words: &[Self; N]) -> [u64; N] {
        core::array::from_fn(
            #[inline(always)]
            |index| words[index].get(),
        )
    }

    #[inline(always)]
    pub fn set_all<const N: usize>(words: &[Self; N], values: [u64; N]) {
        words.iter().zip(values).for_each(|(word, value)| word.set(value));
    }

    #[inline(always)]
    pub const fn new(value: u64) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: BPF reads an aligned word in one piece.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: BPF writes an aligned word in one piece.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// Like [`order_accesses`], with no stack. On arm64 it writes the word's cache line, so it does not suit a
    /// line that all CPUs read.
    #[inline(always)]
    pub fn order_accesses(&self) {
        if !KEEPS_ORDER {
            self.fetch_add(0);
        }
    }

    /// Reads after every earlier read, and before every later access. On arm64 it writes the cache line.
    #[inline(always)]
    pub fn get_in_order(&self) -> u64 {
        if KEEPS_ORDER { self.get() } else { self.fetch_add(0) }
    }

    /// Writes after every earlier access.
    #[inline(always)]
    pub fn set_in_order(&self, value: u64) {
        if KEEPS_ORDER {
            self.set(value);
        } else {
            self.swap(value);
        }
    }

    /// Stores `new` if the word is `old`, and returns what it was.
    #[inline(always)]
    pub fn compare_and_swap(&self, old: u64, new: u64) -> u64 {
        // SAFETY: the pointer is to a live, aligned word.
        unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.get(), old, new).0 }
    }

    /// Stores `new`, and returns what the word was.
    #[inline(always)]
    pub fn swap(&self, new: u64) -> u64 {
        // SAFETY: the pointer is to a live, aligned word.
        unsafe { atomic_xchg::<u64, { SeqCst }>(self.0.get(), new) }
    }

    #[inline(always)]
    pub fn set_bits(&self, bits: u64) {
        // SAFETY: the pointer is to a live, aligned word.
        unsafe { atomic_or::<u64, u64, { SeqCst }>(self.0.get(), bits) };
    }

    /// Adds with wrapping, and returns what the word was.
    #[inline(always)]
    pub fn fetch_add(&self, amount: u64) -> u64 {
        // SAFETY: the pointer is to a live, aligned word.
        unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.0.get(), amount) }
    }
}
