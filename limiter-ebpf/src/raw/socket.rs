//! The kernel's table of TCP sockets.

use aya_ebpf::{
    bindings::bpf_sock,
    helpers::generated::{
        bpf_sk_release, bpf_skc_lookup_tcp, bpf_skc_to_mptcp_sock, bpf_tcp_check_syncookie,
        bpf_tcp_sock,
    },
};

use super::{frame::Frame, tc::TcFrame};

/// A reference, which the verifier wants given back on every path.
pub struct Socket(*mut bpf_sock);

impl Socket {
    /// The socket that would get a segment with these addresses and ports, as on the wire.
    #[inline(always)]
    pub fn look_up(frame: impl Frame, tuple: &[u32], namespace: i32) -> Option<Self> {
        let (start, length) = (tuple.as_ptr().cast_mut().cast(), size_of_val(tuple) as u32);
        // SAFETY: the context is live, and the helper only reads that many bytes.
        let found =
            unsafe { bpf_skc_lookup_tcp(frame.context(), start, length, namespace as u64, 0) };
        if found.is_null() { None } else { Some(Self(found)) }
    }

    #[inline(always)]
    pub fn state(&self) -> u32 {
        // SAFETY: the reference is held, and every kind of socket has a state.
        unsafe { (*self.0).state }
    }

    /// Whether it is a listener that has sent SYN cookies lately, and these headers bring one back.
    #[inline(always)]
    pub fn takes_cookie(&self, ip: &[u32], tcp: &[u32]) -> bool {
        let [ip_length, tcp_length] = [ip, tcp].map(|header| size_of_val(header) as u32);
        let [ip, tcp] = [ip, tcp].map(|header| header.as_ptr().cast_mut());
        // SAFETY: the reference is held, and the helper only reads those many bytes.
        unsafe {
            bpf_tcp_check_syncookie(self.0.cast(), ip.cast(), ip_length, tcp.cast(), tcp_length)
                == 0
        }
    }

    /// If it is a subflow of a Multipath TCP connection, the word at `offset` in that connection's
    /// `struct mptcp_sock`. The verifier refuses the program unless a number of that size is there.
    #[inline(always)]
    pub fn multipath_word(&self, offset: u16) -> Option<u64> {
        // SAFETY: the reference is held. The verifier checks the read against the kernel's types.
        unsafe {
            let connection = bpf_skc_to_mptcp_sock(self.0.cast());
            (!connection.is_null())
                .then(|| connection.byte_add(offset.into()).cast::<u64>().read_volatile())
        }
    }

    /// The sequence numbers that it will receive and send next. Only a TC program may ask.
    #[inline(always)]
    pub fn numbers(&self, _: TcFrame) -> Option<[u32; 2]> {
        // SAFETY: the reference is held, and the helper gives null unless it is a whole TCP socket.
        unsafe {
            let tcp = bpf_tcp_sock(self.0);
            (!tcp.is_null()).then(|| {
                [&raw const (*tcp).rcv_nxt, &raw const (*tcp).snd_nxt].map(|at| at.read_volatile())
            })
        }
    }
}

impl Drop for Socket {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the reference is held, and is not used again.
        unsafe { bpf_sk_release(self.0.cast()) };
    }
}
