//! Wrappers around packets, maps and helper calls, which are all reached through raw pointers.
#![expect(unsafe_code, reason = "packets, maps and helpers are reached through raw pointers")]

pub mod atomic;
pub mod bounds;
pub mod clock;
pub mod frame;
pub mod global;
pub mod maps;
pub mod per_cpu;
pub mod repeat;
pub mod ring;
pub mod socket;
pub mod tc;
pub mod xdp;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
