//! Steering the compiler, so that the verifier sees each bounds check and frames stay small.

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

/// The same reference, but the compiler forgets what it has read through it.
///
/// BPF keeps only four registers across a helper call. The compiler would save every value that it has
/// read on the stack, although reading it again costs no more.
#[inline(always)]
pub fn reread<T>(value: &T) -> &T {
    // SAFETY: it is the same pointer.
    unsafe { &*hide(core::ptr::from_ref(value).cast_mut()) }
}

/// Like [`reread`]. It also keeps the compiler from working out the addresses of fields ahead of time.
#[inline(always)]
pub fn reread_mut<T>(value: &mut T) -> &mut T {
    // SAFETY: it is the same pointer, and `value` stays borrowed.
    unsafe { &mut *hide(value) }
}

#[inline(always)]
fn hide<T>(mut pointer: *mut T) -> *mut T {
    // SAFETY: the instruction changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) pointer, options(readonly, nostack)) };
    pointer
}
