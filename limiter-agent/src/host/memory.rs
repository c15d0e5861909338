//! Keeping the process small.
//!
//! aya parses the kernel's type information at every load, some 20 MB that we never use, and a long
//! list takes far more while it is sorted. Left alone, glibc would keep all of that.
#![expect(unsafe_code, reason = "calls into the C allocator")]

/// Has large blocks come straight from the kernel, and so go straight back.
pub fn map_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a threshold.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 * 1024);
    }
}

pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
