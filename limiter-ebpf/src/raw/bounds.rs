//! Bounds checks that the verifier can see.

/// Hides what is known about `value` from the compiler, which would otherwise drop a bounds check
/// that the verifier needs to see.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: the instruction changes nothing. With none, two lines of debug information would share
    // an offset, which the kernel refuses.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack, pure)) };
    value
}

/// Has an argument passed even if nothing uses it: the verifier wants each that is declared.
#[inline(always)]
pub fn keep(value: u64) {
    // SAFETY: the instruction changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", in(reg) value, options(nomem, nostack)) };
}

/// `length` if it is from 1 to `most`.
#[inline(always)]
pub fn within(length: u32, most: usize) -> Option<u32> {
    let less = opaque(u64::from(length).wrapping_sub(1));
    (less < most as u64).then(|| (opaque(less) + 1) as u32)
}
