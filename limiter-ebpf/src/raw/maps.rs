//! Safe access to the values in maps, which other CPUs may change or reuse at any moment.

use core::{borrow::Borrow, cell::UnsafeCell, marker::PhantomData, mem::MaybeUninit};

use aya_ebpf::maps::{Array, HashMap, LruHashMap};
use bytemuck::{AnyBitPattern, Zeroable};
use limiter_common::{
    http::Head,
    open::{Connection, Holder, Server},
    tcp::splice::Splice,
};

use super::atomic::Word;

/// A value that the agent writes before the program loads. The cell keeps the compiler from assuming
/// that it stays zero.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct ReadOnly<T>(UnsafeCell<T>);

// SAFETY: nothing writes it once a program runs.
unsafe impl<T: Sync> Sync for ReadOnly<T> {}

impl<T> ReadOnly<T> {
    #[inline(always)]
    pub fn get(&self) -> &T {
        // SAFETY: the agent wrote a valid `T`, and nothing writes it again.
        unsafe { &*self.0.get() }
    }
}

/// An array of maps of the type `M`, which the agent adds and removes while programs run.
///
/// The object declares a plain array, and the agent links the programs against an array of maps in its place.
#[repr(transparent)]
pub struct Slots<M>(Array<u32>, PhantomData<M>);

impl<M> Slots<M> {
    pub const fn with_max_entries(slots: u32, flags: u32) -> Self {
        Self(Array::with_max_entries(slots, flags), PhantomData)
    }

    #[inline(always)]
    pub fn get(&self, slot: u32) -> Option<&M> {
        // SAFETY: the kernel keeps a map until the programs that found it have ended. aya's maps only give
        // their own address to helpers, and the verifier refuses any other use of it.
        self.0.get_ptr(slot).map(|map| unsafe { &*map.cast() })
    }
}

/// A value that may be used while its hash map removes it and gives its memory to another key.
///
/// # Safety
///
/// It must be made of [`Word`]s alone.
pub unsafe trait Atomic {}

macro_rules! atomic {
    ($($shared:ident),+) => {
        // SAFETY: each has only fields of its `Word`.
        $(unsafe impl Atomic for $shared<Word> {})+
    };
}
atomic!(Splice, Connection, Holder, Server);

/// Declares an [`Atomic`] structure.
macro_rules! words {
    ($(#[$doc:meta])* pub struct $name:ident { $($field:ident),+ }) => {
        $(#[$doc])*
        #[repr(C)]
        pub struct $name {
            $(pub $field: $crate::raw::atomic::Word),+
        }
        #[expect(unsafe_code, reason = "the macro makes sure of it")]
        // SAFETY: every field is a word.
        unsafe impl $crate::raw::maps::Atomic for $name {}
    };
}
pub(crate) use words;

/// Give a key by value, unless it is a local variable: Linux 6.1 does not take a key that a global
/// function's argument points to.
#[inline(always)]
pub fn lookup<K, V: Atomic>(map: &HashMap<K, V>, key: impl Borrow<K>) -> Option<&V> {
    // SAFETY: no entry is freed while a program runs, and its memory is only ever used as words.
    unsafe { map.get(key) }
}

/// Copies a value from an LRU map. If another CPU reuses the entry meanwhile, the copy may be a mixture
/// of two values.
#[inline(always)]
pub fn copy_out<K, V: AnyBitPattern>(map: &LruHashMap<K, V>, key: K) -> Option<V> {
    let (entry, mut copy) = (map.get_ptr(key)?, MaybeUninit::uninit());
    // SAFETY: an LRU map never frees its memory, every word gets written, and any bytes are a `V`.
    unsafe {
        copy_words(entry, copy.as_mut_ptr());
        Some(copy.assume_init())
    }
}

/// Like [`copy_out`], for a [`Head`], which is too large for the stack. False if there is none.
#[inline(always)]
pub fn copy_head<K>(map: &LruHashMap<K, Head>, key: &K, into: &mut Head) -> bool {
    let Some(entry) = map.get_ptr(key) else { return false };
    // SAFETY: an LRU map never frees its memory, and this one holds only valid heads. Each field of a
    // head is an integer or has one byte, so a mixture of the words of two heads is valid too.
    unsafe { copy_words(entry, into) };
    true
}

/// Makes no reference to `from`, since that would promise that nobody writes it.
///
/// # Safety
///
/// `from` must point to a map's value, and `to` must be valid for writing.
#[inline(always)]
unsafe fn copy_words<T>(from: *const T, to: *mut T) {
    const { assert!(align_of::<T>() == align_of::<u64>()) };
    let (from, to) = (from.cast::<u64>(), to.cast::<u64>());
    for index in 0..size_of::<T>() / size_of::<u64>() {
        // SAFETY: the word is within both values, and the kernel initialises all of a map's memory.
        unsafe { to.add(index).write(from.add(index).read_volatile()) };
    }
}
