//! The read-only maps that the agent fills before it loads a generation of the program.

use core::{cell::UnsafeCell, mem::MaybeUninit};

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{
    http::Patterns,
    ranges::{Class, Node, RangeV4, RangeV6},
    rule::{Rule, RuleSet, Slot},
    settings::{Frozen, Settings},
};

use super::{maps::ALIGNED, opaque};

/// The cell keeps the compiler from assuming that the value stays zero.
#[repr(transparent)]
struct Loaded<T>(UnsafeCell<T>);

// SAFETY: the kernel freezes these maps before any program runs.
unsafe impl<T> Sync for Loaded<T> {}

impl<T: bytemuck::Zeroable> Loaded<T> {
    const fn new() -> Self {
        // SAFETY: zero is a valid `T`.
        Self(UnsafeCell::new(unsafe { MaybeUninit::zeroed().assume_init() }))
    }

    #[inline(always)]
    fn get(&self) -> &T {
        // SAFETY: the agent wrote a valid `T`, and nothing writes it again.
        unsafe { &*self.0.get() }
    }
}

#[unsafe(link_section = ".rodata.policy")]
#[unsafe(no_mangle)]
static POLICY: Loaded<Frozen> = Loaded::new();

pub type Ranges<R> = Array<Node<R>>;

#[map]
pub static SOURCES_V4: Ranges<RangeV4> = Array::with_max_entries(1, ALIGNED);
#[map]
pub static SOURCES_V6: Ranges<RangeV6> = Array::with_max_entries(1, 0);
#[map]
pub static TARGETS_V4: Ranges<RangeV4> = Array::with_max_entries(1, ALIGNED);
#[map]
pub static TARGETS_V6: Ranges<RangeV6> = Array::with_max_entries(1, 0);
#[map]
static CLASSES: Array<Class> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn class(index: u32) -> Option<&'static Class> {
    CLASSES.get(index)
}

#[inline(always)]
pub fn settings() -> &'static Settings {
    &POLICY.get().settings
}

#[inline(always)]
pub fn rule(slot: Slot) -> &'static Rule {
    &POLICY.get().rules[slot.index()]
}

#[inline(always)]
pub fn rules_for_port(port: u16) -> RuleSet {
    POLICY.get().ports[opaque(port.into()) as usize & 0xffff]
}

#[inline(always)]
pub fn patterns() -> &'static Patterns {
    &POLICY.get().patterns
}
