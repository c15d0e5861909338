//! Finding a connection's socket, on this host or in one of its containers.
//!
//! Ordering: a backend that is read while the agent changes it may be torn. The lookup then misses, as it
//! would for a backend that is not yet known.

use aya_ebpf::bindings::{BPF_TCP_LISTEN, BPF_TCP_NEW_SYN_RECV, BPF_TCP_TIME_WAIT};
use bytemuck::{Zeroable, cast};
use limiter_common::{
    open::{BACKENDS, Backend, Found, NamespaceId, ServerKey, Sight},
    state::Family,
    tcp::ends::Ends,
};

use crate::{
    raw::{atomic::Word, frame::Frame, global::global_fn, maps::lookup, socket::Socket},
    shared::maps::SERVERS,
    wire::segment::ACK,
};

#[derive(Zeroable)]
#[repr(C)]
pub struct Search {
    pub ends: Ends,
    /// Where to look, if that is known. Afterwards, where a connection or a cookie's listener was found.
    pub backend: Backend,
    /// Afterwards, if the backend was not known.
    pub sight: Sight,
    /// Of a segment that may bring back one of the kernel's cookies.
    pub numbers: [u32; 2],
    pub may_have_cookie: bool,
    /// An IP and a TCP header. Their addresses and ports adjoin, as a lookup wants them.
    headers: [u32; 15],
}

impl Search {
    #[inline(always)]
    pub fn begin(&mut self, ends: Ends, backend: Backend) {
        (self.ends, self.backend, self.may_have_cookie) = (ends, backend, false);
    }

    #[inline(always)]
    pub fn socket(&mut self, frame: impl Frame) -> Option<Socket> {
        let Ends { client, server, family, ports } = self.backend.translate(&self.ends);
        let ([a, b, c, d], [e, f, g, h]): ([u32; 4], [u32; 4]) = (cast(client), cast(server));
        let (headers, namespace) = (&mut self.headers, self.backend.namespace.0);
        if family == Family::V4 {
            headers[8..11].copy_from_slice(&[a, e, ports]);
            Socket::look_up(frame, &headers[8..11], namespace)
        } else {
            headers[2..11].copy_from_slice(&[a, b, c, d, e, f, g, h, ports]);
            Socket::look_up(frame, &headers[2..11], namespace)
        }
    }

    /// `listener` is from [`Search::socket`].
    #[inline(always)]
    fn has_cookie_of(&mut self, listener: &Socket) -> bool {
        let ([sequence, acknowledgement], headers) = (self.numbers, &mut self.headers);
        let flags = u32::from_ne_bytes([5 << 4, ACK, 0, 0]);
        headers[11..14].copy_from_slice(&[sequence.to_be(), acknowledgement.to_be(), flags]);
        if self.ends.family == Family::V4 {
            headers[5] = u32::from_ne_bytes([0x45, 0, 0, 0]);
            listener.takes_cookie(&headers[5..10], &headers[10..])
        } else {
            headers[0] = u32::from_ne_bytes([0x60, 0, 0, 0]);
            listener.takes_cookie(&headers[..10], &headers[10..])
        }
    }
}

global_fn!(
    /// Asks the search's backend.
    pub fn ask(frame: impl Frame, search: &mut Search) -> Found {
        let Some(socket) = search.socket(frame) else { return Found::Nothing };
        match socket.state() {
            BPF_TCP_LISTEN if search.may_have_cookie && search.has_cookie_of(&socket) => {
                Found::Cookie
            }
            BPF_TCP_LISTEN | BPF_TCP_TIME_WAIT => Found::Listener,
            BPF_TCP_NEW_SYN_RECV => Found::HalfOpen,
            _ => Found::Open,
        }
    }
);

global_fn!(
    /// Asks the host, and then each backend that the server has.
    pub fn locate(frame: impl Frame, search: &mut Search) -> Found {
        let mut key = ServerKey::of(&search.ends);
        let server = lookup(&SERVERS, &key).or_else(|| {
            key.port = 0;
            lookup(&SERVERS, &key)
        });
        search.sight = server.map_or(Sight::BLIND, |server| Sight(server.sight.get()));
        search.backend = Backend::new(NamespaceId::OWN, search.ends.server, 0);
        let mut best = ask(frame, search);
        let Some(server) = server else { return best };
        for index in 0..BACKENDS {
            if best > Found::Listener {
                break;
            }
            search.backend = cast(Word::get_all(&server.backends[index]));
            if !search.backend.is_known() {
                break;
            }
            best = best.max(ask(frame, search));
        }
        best
    }
);

/// Whether something listens where the search's connection is. If not, the host has opened it itself.
#[inline(always)]
pub fn is_inbound(frame: impl Frame, search: &mut Search) -> bool {
    let (ports, client_port) = (search.ends.ports, search.backend.client_port);
    search.ends.ports = Ends::ports(0, search.ends.server_port());
    (search.backend.client_port, search.may_have_cookie) = (0, false);
    let found = ask(frame, search);
    (search.ends.ports, search.backend.client_port) = (ports, client_port);
    found != Found::Nothing
}
