//! Access to a packet's bytes.

use core::{ffi::c_void, mem::MaybeUninit};

use aya_ebpf::{
    bindings::{__sk_buff, xdp_md},
    helpers::generated::{
        bpf_check_mtu, bpf_skb_load_bytes, bpf_xdp_get_buff_len, bpf_xdp_load_bytes,
    },
};
use limiter_common::order::Order;
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
    vlan::VlanHdr,
};

/// A type that can be read from a packet.
///
/// # Safety
///
/// Any bytes must be a valid value of it.
pub unsafe trait Wire {}

macro_rules! wire {
    ($($header:ty),+) => {
        // SAFETY: these hold only integers.
        $(unsafe impl Wire for $header {})+
    };
}
wire!(u8, u16, u32, u64, EthHdr, VlanHdr, Ipv4Hdr, Ipv6Hdr, UdpHdr, Order);

// SAFETY: bytes are bytes.
unsafe impl<const N: usize> Wire for [u8; N] {}

/// A packet at some hook. Offsets count from its first byte.
pub trait Frame: Copy {
    /// The addresses of the start and end of the part that can be read in place.
    fn first_buffer(self) -> (usize, usize);

    /// Its length over all buffers.
    fn len(self) -> u32;

    /// # Safety
    ///
    /// `to` must have room for `length` bytes.
    unsafe fn load_raw(self, offset: u32, to: *mut c_void, length: u32) -> bool;

    /// Reads from any buffer, at the price of a call.
    #[inline(always)]
    fn copy<T: Wire>(self, offset: u32) -> Option<T> {
        // SAFETY: `filled` gives a buffer of that length.
        filled(|to, length| unsafe { self.load_raw(offset, to, length) })
    }

    /// Copies `length` bytes to the start of `into`. False if there are none, or either side lacks them.
    #[inline(always)]
    fn load(self, offset: u32, length: u32, into: &mut [u8]) -> bool {
        super::within(length, into.len())
            // SAFETY: `into` has that many bytes.
            .is_some_and(|length| unsafe {
                self.load_raw(offset, into.as_mut_ptr().cast(), length)
            })
    }

    /// The index of the interface that it arrived on.
    fn interface(self) -> u32;

    fn context(self) -> *mut c_void;

    /// `None` if its namespace has no interface with that index.
    #[inline(always)]
    fn mtu_of(self, interface: u32) -> Option<u32> {
        let mut mtu = 0;
        // SAFETY: the context is live, and the helper writes one number.
        (unsafe { bpf_check_mtu(self.context(), interface, &raw mut mtu, 0, 0) } >= 0)
            .then_some(mtu)
    }

    /// Reads from the first buffer.
    #[inline(always)]
    fn peek<T: Wire>(self, offset: u32) -> Option<T> {
        let (start, end) = self.first_buffer();
        // The verifier must see the same pointer checked and read, and misses a check of one byte.
        const { assert!(size_of::<T>() > 1) };
        let at = super::opaque((start + offset as usize) as u64) as usize;
        // SAFETY: the bytes are within the packet, and any bytes are a `T`.
        (at + size_of::<T>() <= end).then(|| unsafe { (at as *const T).read_unaligned() })
    }
}

/// The first `N` bytes of a frame, known to be there.
#[derive(Clone, Copy)]
pub struct Front<const N: usize>(*const u8);

impl<const N: usize> Front<N> {
    /// The frame must not be changed while this is in use.
    #[inline(always)]
    pub fn of(frame: impl Frame) -> Option<Self> {
        let (start, end) = frame.first_buffer();
        (start + N <= end).then_some(Self(start as *const u8))
    }

    #[inline(always)]
    pub fn read<T: Wire, const OFFSET: usize>(self) -> T {
        const { assert!(OFFSET + size_of::<T>() <= N) };
        // SAFETY: the bytes are within the buffer, and any bytes are a valid `T`.
        unsafe { self.0.add(OFFSET).cast::<T>().read_unaligned() }
    }
}

/// Made only from the context that the kernel passed to an XDP program.
#[derive(Clone, Copy)]
pub struct XdpFrame(pub *mut xdp_md);

impl Frame for XdpFrame {
    #[inline(always)]
    fn context(self) -> *mut c_void {
        self.0.cast()
    }

    #[inline(always)]
    fn first_buffer(self) -> (usize, usize) {
        // SAFETY: the context is live while the program runs.
        unsafe { ((*self.0).data as usize, (*self.0).data_end as usize) }
    }

    #[inline(always)]
    fn len(self) -> u32 {
        // SAFETY: the context is live while the program runs.
        unsafe { bpf_xdp_get_buff_len(self.0) as u32 }
    }

    #[inline(always)]
    unsafe fn load_raw(self, offset: u32, to: *mut c_void, length: u32) -> bool {
        // SAFETY: the context is live, and the helper writes no more than `length` bytes.
        unsafe { bpf_xdp_load_bytes(self.0, offset, to, length) == 0 }
    }

    #[inline(always)]
    fn interface(self) -> u32 {
        // SAFETY: the context is live while the program runs.
        unsafe { (*self.0).ingress_ifindex }
    }
}

/// Made only from the context that the kernel passed to a TC program.
#[derive(Clone, Copy)]
pub struct TcFrame(pub *mut __sk_buff);

impl TcFrame {
    /// Zero unless it is a merged frame.
    #[inline(always)]
    pub fn gso_size(self) -> u32 {
        // SAFETY: the context is live while the program runs.
        unsafe { (*self.0).gso_size }
    }

    /// The VLAN tag that the kernel has taken out of the frame, as it was on the wire.
    #[inline(always)]
    pub fn stripped_tag(self) -> Option<[u8; 4]> {
        // SAFETY: the context is live while the program runs.
        let context = unsafe { &*self.0 };
        // The verifier allows only whole reads of these.
        let whole = |field: u32| super::opaque(field.into()) as u16;
        let ([a, b], [c, d]) =
            (whole(context.vlan_proto).to_ne_bytes(), whole(context.vlan_tci).to_be_bytes());
        (context.vlan_present != 0).then_some([a, b, c, d])
    }
}

impl Frame for TcFrame {
    #[inline(always)]
    fn context(self) -> *mut c_void {
        self.0.cast()
    }

    #[inline(always)]
    fn first_buffer(self) -> (usize, usize) {
        // SAFETY: the context is live while the program runs.
        unsafe { ((*self.0).data as usize, (*self.0).data_end as usize) }
    }

    #[inline(always)]
    fn len(self) -> u32 {
        // SAFETY: the context is live while the program runs.
        unsafe { (*self.0).len }
    }

    #[inline(always)]
    unsafe fn load_raw(self, offset: u32, to: *mut c_void, length: u32) -> bool {
        // SAFETY: the context is live, and the helper writes no more than `length` bytes.
        unsafe { bpf_skb_load_bytes(self.0.cast(), offset, to, length) == 0 }
    }

    #[inline(always)]
    fn interface(self) -> u32 {
        // SAFETY: the context is live while the program runs.
        unsafe { (*self.0).ifindex }
    }
}

/// A `T` from a helper that fills a buffer, or fails.
///
/// The buffer is read back in whole words, because the verifier refuses the unaligned reads of the
/// stack that the compiler would otherwise make.
#[inline(always)]
fn filled<T: Wire>(fill: impl FnOnce(*mut c_void, u32) -> bool) -> Option<T> {
    const WORDS: usize = 8;
    const { assert!(size_of::<T>() <= WORDS * 8) };
    let (mut buffer, mut words) = (MaybeUninit::<[u64; WORDS]>::uninit(), [0u64; WORDS]);
    let (start, used) = (buffer.as_mut_ptr().cast::<u64>(), size_of::<T>().div_ceil(8));
    // SAFETY: only the words in use are read, after each has been written. Any bytes are a `T`.
    unsafe {
        start.add(used - 1).write(0);
        if !fill(start.cast(), size_of::<T>() as u32) {
            return None;
        }
        for (index, word) in words.iter_mut().enumerate().take(used) {
            *word = start.add(index).read_volatile();
        }
        Some(core::mem::transmute_copy(&words))
    }
}
