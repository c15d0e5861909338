//! A frame at a TC hook.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_INGRESS, bpf_adj_room_mode::BPF_ADJ_ROOM_MAC},
    helpers::generated::{
        bpf_clone_redirect, bpf_l4_csum_replace, bpf_redirect, bpf_skb_adjust_room,
        bpf_skb_change_tail, bpf_skb_load_bytes, bpf_skb_store_bytes,
    },
    programs::TcContext,
};

use super::{bounds::opaque, frame::Frame};

/// The priority by which the outbound program knows a frame that we made.
const OWN_MARK: u32 = u32::from_be_bytes(*b"lmtr");

#[derive(Clone, Copy)]
pub struct TcFrame(pub(super) *mut __sk_buff);

impl From<TcContext> for TcFrame {
    #[inline(always)]
    fn from(context: TcContext) -> Self {
        Self(context.skb.skb)
    }
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "one comment covers them all")]
// SAFETY: the context is live while the program runs, no pointer into the packet outlasts a change
// to it, and the helpers touch no more than the `length` bytes that callers vouch for.
unsafe impl Frame for TcFrame {
    const IS_XDP: bool = false;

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
        unsafe { (*self.0).len }
    }

    #[inline(always)]
    fn interface(self) -> u32 {
        unsafe { (*self.0).ifindex }
    }

    /// Not from `gso_segs`, which is zero for frames from virtual machines.
    #[inline(always)]
    fn gso_size(self) -> Option<u32> {
        Some(unsafe { (*self.0).gso_size })
    }

    #[inline(always)]
    fn stripped_tag(self) -> [u8; 4] {
        let context = unsafe { &*self.0 };
        // The verifier allows only whole reads of these.
        let whole = |field: u32| opaque(field.into()) as u16;
        let ([a, b], [c, d]) =
            (whole(context.vlan_proto).to_ne_bytes(), whole(context.vlan_tci).to_be_bytes());
        if context.vlan_present != 0 { [a, b, c, d] } else { [0; 4] }
    }

    /// A packet from this host or a guest may ask for its checksum to be completed later, which would
    /// spoil the new one. No helper cancels that, but the kernel forgets it when the start of the
    /// transport header is cut away. Changing the tail also forgets merging and the card's own sum.
    #[inline(always)]
    fn blank(self, length: u32, transport_offset: u32) -> bool {
        let cut = transport_offset + 1;
        unsafe {
            let grown = bpf_skb_change_tail(self.0, length + cut, 0) == 0;
            let was_cut = bpf_skb_adjust_room(self.0, -(cut as i32), BPF_ADJ_ROOM_MAC, 0) == 0;
            // The kernel will not cut a frame that still has a VLAN tag in it.
            grown && (was_cut || bpf_skb_change_tail(self.0, length, 0) == 0)
        }
    }

    #[inline(always)]
    unsafe fn load_raw(self, offset: u32, to: *mut c_void, length: u32) -> bool {
        unsafe { bpf_skb_load_bytes(self.0.cast(), offset, to, length) == 0 }
    }

    #[inline(always)]
    unsafe fn store_raw(self, offset: u32, from: *const c_void, length: u32) -> bool {
        unsafe { bpf_skb_store_bytes(self.0, offset, from, length, 0) == 0 }
    }
}

impl TcFrame {
    /// The action that sends the frame out of the interface that it came in by.
    #[inline(always)]
    pub fn bounce(self) -> i32 {
        // SAFETY: the helper takes only numbers.
        unsafe { bpf_redirect(self.interface(), 0) as i32 }
    }

    #[inline(always)]
    pub fn send_copy(self, interface: u32) -> bool {
        // SAFETY: the context is live, and no pointer into the packet is kept.
        unsafe { bpf_clone_redirect(self.0, interface, 0) == 0 }
    }

    /// Call it between two calls of [`Frame::blank`], with the same `transport_offset`.
    ///
    /// The first has left the kernel's offset of the transport header negative. Before commit 9ecc4d858b92
    /// (December 2024), `bpf_skb_change_tail` takes that for a huge least length, and
    /// fails. Giving the cut bytes back makes the offset what it was.
    #[inline(always)]
    pub fn prepare_for_reuse(self, transport_offset: u16) {
        // SAFETY: the context is live, and no pointer into the packet is kept. If this fails for a VLAN tag
        // in the frame, so did the cut.
        unsafe {
            bpf_skb_adjust_room(self.0, i32::from(transport_offset) + 1, BPF_ADJ_ROOM_MAC, 0)
        };
    }

    /// Has a copy arrive on `interface`.
    #[inline(always)]
    pub fn receive_copy(self, interface: u32) -> bool {
        // SAFETY: the context is live, and no pointer into the packet is kept.
        unsafe { bpf_clone_redirect(self.0, interface, BPF_F_INGRESS.into()) == 0 }
    }

    #[inline(always)]
    pub fn mark_as_own(self) {
        // SAFETY: the context is live.
        unsafe { (*self.0).priority = OWN_MARK }
    }

    /// Whether it was marked.
    #[inline(always)]
    pub fn take_own_mark(self) -> bool {
        // SAFETY: the context is live.
        let priority = unsafe { &mut (*self.0).priority };
        let is_own = *priority == OWN_MARK;
        if is_own {
            *priority = 0;
        }
        is_own
    }

    /// Keeps the frame's first `length` bytes.
    #[inline(always)]
    pub fn cut_to(self, length: u32) -> bool {
        // SAFETY: the context is live, and no pointer into the packet is kept.
        unsafe { bpf_skb_change_tail(self.0, length, 0) == 0 }
    }

    /// For a checksum whose data grew by `difference`. One that the card is to complete is left to it.
    #[inline(always)]
    pub fn add_to_checksum(self, offset: u32, difference: u16) -> bool {
        // SAFETY: the context is live, and no pointer into the packet is kept.
        unsafe { bpf_l4_csum_replace(self.0, offset, 0, difference.into(), 0) == 0 }
    }

    /// The action that makes the frame arrive on `interface`.
    #[inline(always)]
    pub fn arrive_on(self, interface: u32) -> i32 {
        // SAFETY: the helper takes only numbers.
        unsafe { bpf_redirect(interface, BPF_F_INGRESS.into()) as i32 }
    }
}
