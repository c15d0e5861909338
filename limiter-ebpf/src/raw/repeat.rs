//! Loops that are too long for the verifier to follow turn by turn.

use aya_ebpf::helpers::generated::bpf_loop;

use super::bounds::opaque;

/// Calls `turn` until it returns false, or `most` times. It adds a frame to the chain of calls.
#[inline(always)]
pub fn repeat<F: FnMut() -> bool>(most: u32, mut turn: F) {
    extern "C" fn call<F: FnMut() -> bool>(_: u32, turn: &mut F) -> u64 {
        // The verifier must see that it is 0 or 1, which it does not know of a global function's result.
        opaque((!turn()).into()) & 1
    }
    // SAFETY: the helper only passes the closure to the function, before it returns.
    unsafe { bpf_loop(most, call::<F> as *mut _, (&raw mut turn).cast(), 0) };
}
