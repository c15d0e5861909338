//! The two ways in which the parser reads a frame.

use crate::raw::frame::{Frame, Wire};

pub trait Reader: Copy {
    const MOST_VLAN_TAGS: u32;
    const MOST_EXTENSION_HEADERS: u32;
    /// Whether a failed read means that the bytes are not there at all.
    const IS_THOROUGH: bool = Self::MOST_EXTENSION_HEADERS > 0;

    fn read<T: Wire>(self, offset: u32) -> Option<T>;

    /// The frame's length, if this reader may ask for it.
    fn frame_length(self) -> Option<u32>;
}

/// Tells the compiler that this is rare, so that it lays out a usual packet's path without jumps.
#[inline(always)]
pub fn give_up<T>() -> Option<T> {
    core::hint::cold_path();
    None
}

/// Reads the first buffer in place, and gives up on options, extension headers and fragments.
#[derive(Clone, Copy)]
pub struct Quick<F, const TAGS: u32>(pub F);

impl<F: Frame, const TAGS: u32> Reader for Quick<F, TAGS> {
    const MOST_VLAN_TAGS: u32 = TAGS;
    const MOST_EXTENSION_HEADERS: u32 = 0;

    #[inline(always)]
    fn read<T: Wire>(self, offset: u32) -> Option<T> {
        self.0.peek(offset).or_else(give_up)
    }

    #[inline(always)]
    fn frame_length(self) -> Option<u32> {
        None
    }
}

/// Reads any buffer, through helper calls.
#[derive(Clone, Copy)]
pub struct Thorough<F>(pub F);

impl<F: Frame> Reader for Thorough<F> {
    const MOST_VLAN_TAGS: u32 = 16;
    const MOST_EXTENSION_HEADERS: u32 = 8;

    #[inline(always)]
    fn read<T: Wire>(self, offset: u32) -> Option<T> {
        self.0.copy(offset)
    }

    #[inline(always)]
    fn frame_length(self) -> Option<u32> {
        Some(self.0.len())
    }
}
