//! A frame at an XDP hook.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::xdp_md,
    helpers::generated::{
        bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_load_bytes,
        bpf_xdp_store_bytes,
    },
    programs::XdpContext,
};

use super::frame::Frame;

#[derive(Clone, Copy)]
pub struct XdpFrame(pub(super) *mut xdp_md);

impl From<XdpContext> for XdpFrame {
    #[inline(always)]
    fn from(context: XdpContext) -> Self {
        Self(context.ctx)
    }
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "one comment covers them all")]
// SAFETY: the context is live while the program runs, no pointer into the packet outlasts a change
// to it, and the helpers touch no more than the `length` bytes that callers vouch for.
unsafe impl Frame for XdpFrame {
    const IS_XDP: bool = true;

    #[inline(always)]
    fn context(self) -> *mut c_void {
        self.0.cast()
    }

    #[inline(always)]
    fn first_buffer(self) -> (usize, usize) {
        unsafe { ((*self.0).data as usize, (*self.0).data_end as usize) }
    }

    #[inline(always)]
    fn len(self) -> u32 {
        unsafe { bpf_xdp_get_buff_len(self.0) as u32 }
    }

    #[inline(always)]
    fn interface(self) -> u32 {
        unsafe { (*self.0).ingress_ifindex }
    }

    /// It grows at the head, because drivers leave room there and often none at the tail.
    #[inline(always)]
    fn blank(self, length: u32, _: u32) -> bool {
        match length.wrapping_sub(self.len()) as i32 {
            0 => true,
            growth @ 1.. => unsafe { bpf_xdp_adjust_head(self.0, growth.wrapping_neg()) == 0 },
            growth => unsafe { bpf_xdp_adjust_tail(self.0, growth) == 0 },
        }
    }

    #[inline(always)]
    unsafe fn load_raw(self, offset: u32, to: *mut c_void, length: u32) -> bool {
        unsafe { bpf_xdp_load_bytes(self.0, offset, to, length) == 0 }
    }

    #[inline(always)]
    unsafe fn store_raw(self, offset: u32, from: *const c_void, length: u32) -> bool {
        unsafe { bpf_xdp_store_bytes(self.0, offset, from.cast_mut(), length) == 0 }
    }
}
