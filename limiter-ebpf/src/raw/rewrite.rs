//! Making a frame into another, and sending it somewhere else.

use aya_ebpf::{
    bindings::{BPF_F_INGRESS, bpf_adj_room_mode::BPF_ADJ_ROOM_MAC},
    helpers::generated::{
        bpf_clone_redirect, bpf_redirect, bpf_skb_adjust_room, bpf_skb_change_tail,
        bpf_skb_store_bytes, bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_store_bytes,
    },
};

use super::{
    frame::{Frame, TcFrame, XdpFrame},
    within,
};

pub trait Rewrite: Frame {
    /// Makes the frame `length` bytes long, all of which must then be stored.
    fn blank(self, length: u32, transport_offset: u32) -> bool;

    /// Stores the first `length` of `bytes`.
    fn store(self, offset: u32, length: u32, bytes: &[u8]) -> bool;
}

impl Rewrite for XdpFrame {
    /// It grows at the head, because drivers leave room there and often none at the tail.
    #[inline(always)]
    fn blank(self, length: u32, _: u32) -> bool {
        let growth = length.wrapping_sub(self.len()) as i32;
        // SAFETY: the context is live, and no pointer into the packet is kept.
        unsafe {
            match growth {
                0 => true,
                1.. => bpf_xdp_adjust_head(self.0, growth.wrapping_neg()) == 0,
                _ => bpf_xdp_adjust_tail(self.0, growth) == 0,
            }
        }
    }

    #[inline(always)]
    fn store(self, offset: u32, length: u32, bytes: &[u8]) -> bool {
        // SAFETY: the context is live, and the helper reads no more than `bytes` has.
        within(length, bytes.len()).is_some_and(|length| unsafe {
            bpf_xdp_store_bytes(self.0, offset, bytes.as_ptr().cast_mut().cast(), length) == 0
        })
    }
}

impl Rewrite for TcFrame {
    /// A packet from this host or a guest may ask for its checksum to be completed later, which would
    /// spoil the new one. No helper cancels that, but the kernel forgets it when the start of the
    /// transport header is cut away. Changing the tail also forgets merging and the card's own sum.
    #[inline(always)]
    fn blank(self, length: u32, transport_offset: u32) -> bool {
        let cut = transport_offset + 1;
        // SAFETY: the context is live, and no pointer into the packet is kept.
        unsafe {
            let grown = bpf_skb_change_tail(self.0, length + cut, 0) == 0;
            let was_cut = bpf_skb_adjust_room(self.0, -(cut as i32), BPF_ADJ_ROOM_MAC, 0) == 0;
            // The kernel will not cut a frame that still has a VLAN tag in it.
            grown && (was_cut || bpf_skb_change_tail(self.0, length, 0) == 0)
        }
    }

    #[inline(always)]
    fn store(self, offset: u32, length: u32, bytes: &[u8]) -> bool {
        // SAFETY: the context is live, and the helper reads no more than `bytes` has.
        within(length, bytes.len()).is_some_and(|length| unsafe {
            bpf_skb_store_bytes(self.0, offset, bytes.as_ptr().cast(), length, 0) == 0
        })
    }
}

impl TcFrame {
    /// The action that sends the frame out of the interface that it came in by.
    #[inline(always)]
    pub fn bounce(self) -> i32 {
        // SAFETY: the helper takes only numbers.
        unsafe { bpf_redirect(self.interface(), 0) as i32 }
    }

    /// Sends a copy out of the interface that it came in by.
    #[inline(always)]
    pub fn bounce_copy(self) -> bool {
        // SAFETY: the context is live, and no pointer into the packet is kept.
        unsafe { bpf_clone_redirect(self.0, self.interface(), 0) == 0 }
    }

    /// The action that makes the frame arrive on `interface`.
    #[inline(always)]
    pub fn arrive_on(self, interface: u32) -> i32 {
        // SAFETY: the helper takes only numbers.
        unsafe { bpf_redirect(interface, BPF_F_INGRESS.into()) as i32 }
    }
}
