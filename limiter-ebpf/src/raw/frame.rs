//! Access to a packet's bytes. Offsets count from its first.

use core::{ffi::c_void, mem::MaybeUninit};

use aya_ebpf::helpers::generated::bpf_check_mtu;
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
    vlan::VlanHdr,
};

use super::bounds::{opaque, within};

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
wire!(EthHdr, VlanHdr, Ipv4Hdr, Ipv6Hdr, UdpHdr);

// SAFETY: bytes are bytes.
unsafe impl<const N: usize> Wire for [u8; N] {}

/// A packet at some hook.
///
/// # Safety
///
/// `context` must be the one that the kernel passed to the program, of the kind that `IS_XDP` says,
/// and `first_buffer` its bounds.
pub unsafe trait Frame: Copy {
    const IS_XDP: bool;

    fn context(self) -> *mut c_void;

    /// The addresses of the start and end of the part that can be read in place.
    fn first_buffer(self) -> (usize, usize);

    /// Its length over all buffers.
    fn len(self) -> u32;

    /// The index of the interface that it arrived on.
    fn interface(self) -> u32;

    /// The payload of each packet that GRO merged into it: zero if none, and `None` if the hook is
    /// not told.
    #[inline(always)]
    fn gso_size(self) -> Option<u32> {
        None
    }

    /// The VLAN tag that the kernel has taken out of the frame, as it was on the wire, or zeros.
    #[inline(always)]
    fn stripped_tag(self) -> [u8; 4] {
        [0; 4]
    }

    /// Makes the frame `length` bytes long, all of which must then be stored.
    fn blank(self, length: u32, transport_offset: u32) -> bool;

    /// # Safety
    ///
    /// `to` must have room for `length` bytes.
    unsafe fn load_raw(self, offset: u32, to: *mut c_void, length: u32) -> bool;

    /// # Safety
    ///
    /// `from` must have `length` bytes.
    unsafe fn store_raw(self, offset: u32, from: *const c_void, length: u32) -> bool;

    /// Copies `length` bytes to the start of `into`. False if there are none, or either side lacks them.
    #[inline(always)]
    fn load(self, offset: u32, length: u32, into: &mut [u8]) -> bool {
        let Some(length) = within(length, into.len()) else { return false };
        // SAFETY: `into` has that many bytes.
        unsafe { self.load_raw(offset, into.as_mut_ptr().cast(), length) }
    }

    /// Stores the first `length` of `bytes`.
    #[inline(always)]
    fn store(self, offset: u32, length: u32, bytes: &[u8]) -> bool {
        let Some(length) = within(length, bytes.len()) else { return false };
        // SAFETY: `bytes` has that many.
        unsafe { self.store_raw(offset, bytes.as_ptr().cast(), length) }
    }

    /// Reads from the first buffer.
    #[inline(always)]
    fn peek<T: Wire>(self, offset: u32) -> Option<T> {
        let (start, end) = self.first_buffer();
        // The verifier must see the same pointer checked and read, and misses a check of one byte.
        const { assert!(size_of::<T>() > 1) };
        let at = start + offset as usize;
        let is_constant = core::intrinsics::is_val_statically_known(offset);
        let at = if is_constant { at } else { opaque(at as u64) as usize };
        // SAFETY: the bytes are within the packet, and any bytes are a `T`.
        (at + size_of::<T>() <= end).then(|| unsafe { (at as *const T).read_unaligned() })
    }

    /// Reads from any buffer, at the price of a call.
    ///
    /// The copy is read back in whole words, because the verifier refuses the unaligned reads of the
    /// stack that the compiler would otherwise make.
    #[inline(always)]
    fn copy<T: Wire>(self, offset: u32) -> Option<T> {
        /// A `T` that is padded to whole words.
        #[repr(C, align(8))]
        struct Padded<T>(T);

        const { assert!(size_of::<T>() > 0) };
        let mut buffer = MaybeUninit::<Padded<T>>::uninit();
        let mut copy = MaybeUninit::<Padded<T>>::uninit();
        let [from, to] = [&mut buffer, &mut copy].map(|padded| padded.as_mut_ptr().cast::<u64>());
        let words = size_of::<Padded<T>>() / size_of::<u64>();
        // SAFETY: each word is read only after it has been written. Any bytes are a `T`.
        unsafe {
            from.add(words - 1).write(0);
            if !self.load_raw(offset, from.cast(), size_of::<T>() as u32) {
                return None;
            }
            for index in 0..words {
                to.add(index).write(from.add(index).read_volatile());
            }
            Some(copy.assume_init().0)
        }
    }

    /// `None` if its namespace has no interface with that index.
    #[inline(always)]
    fn mtu_of(self, interface: u32) -> Option<u32> {
        let mut mtu = 0;
        // SAFETY: the context is live, and the helper writes one number.
        (unsafe { bpf_check_mtu(self.context(), interface, &raw mut mtu, 0, 0) } >= 0)
            .then_some(mtu)
    }
}
