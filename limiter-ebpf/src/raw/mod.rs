//! Safe wrappers around everything that needs `unsafe`.
#![expect(unsafe_code, reason = "packets, maps and helpers are reached through raw pointers")]

pub mod atomic;
pub mod clock;
pub mod frame;
pub mod global;
pub mod maps;
pub mod notes;
pub mod policy;
pub mod queue;
pub mod requests;
pub mod rewrite;

pub(crate) use global::verified_once;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// Hides what is known about `value` from the compiler, which would otherwise drop a bounds check
/// that the verifier needs to see.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: the instruction changes nothing. With none, two lines of debug information would share
    // an offset, which the kernel refuses.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack, pure)) };
    value
}

/// `length` if it is from 1 to `most`, checked so that the verifier sees it.
#[inline(always)]
pub fn within(length: u32, most: usize) -> Option<u32> {
    let less = opaque(u64::from(length).wrapping_sub(1));
    (less < most as u64).then(|| (opaque(less) + 1) as u32)
}
