//! The segments that the agent sends on a spliced connection, numbered as the client knows it.

use limiter_common::tcp::{
    cookie::Handshake,
    ends::Ends,
    splice::{Injection, Splice},
};

use crate::datapath::inject::{self, Tcp};

const ADDRESSES: usize = 12;

#[derive(Clone, Copy, Eq, PartialEq)]
enum To {
    Server,
    Client,
}

pub struct Frames<'a> {
    ends: Ends,
    splice: &'a Splice<u64>,
}

impl<'a> Frames<'a> {
    pub fn of(ends: Ends, splice: &'a Splice<u64>) -> Self {
        Self { ends, splice }
    }

    /// The client's ACK again, which the inbound program makes into a SYN.
    pub fn handshake(&self, Handshake { client, cookie }: Handshake) -> Vec<u8> {
        self.frame(To::Server, client.wrapping_add(1), |tcp| tcp.ack(cookie.wrapping_add(1)))
    }

    /// A keep-alive. The server acknowledges it if it still has the socket, and otherwise resets.
    pub fn probe(&self) -> Vec<u8> {
        let behind = (self.splice.server_acknowledged as u32).wrapping_sub(1);
        self.frame(To::Server, behind, |tcp| tcp.ack(self.splice.client_acknowledged as u32))
    }

    /// A keep-alive to a client whose handshake was dropped. It answers with that ACK again.
    pub fn prompt(&self, Handshake { client, cookie }: Handshake) -> Vec<u8> {
        let segment = inject::segment(&self.ends.reversed(), cookie, 0).ack(client.wrapping_add(1));
        inject::frame(self.link_header(To::Client), segment, self.way(To::Client))
    }

    /// Makes the client send segments of at most `size` bytes. Only an ICMP error can do that after the handshake.
    pub fn too_big(&self, size: u16) -> Vec<u8> {
        let quoted = inject::segment(&self.ends, self.splice.server_acknowledged as u32, 0);
        inject::too_big(
            self.link_header(To::Client),
            &self.ends,
            quoted,
            size,
            self.way(To::Client),
        )
    }

    pub fn reset_of_client(&self, handshake: Handshake) -> Vec<u8> {
        self.frame(To::Client, handshake.cookie.wrapping_add(1), |tcp| tcp.rst())
    }

    /// A reset counts only with the very number that its receiver is waiting for. That is the last one
    /// sent unless something was lost, and then it is the last one acknowledged.
    pub fn resets(&self) -> Vec<Vec<u8>> {
        let splice = self.splice;
        let mut resets = match splice.pending() {
            Some(Handshake { client, cookie }) => {
                vec![(To::Server, client.wrapping_add(1)), (To::Client, cookie.wrapping_add(1))]
            }
            None => vec![
                (To::Server, splice.client_next as u32),
                (To::Server, splice.server_acknowledged as u32),
                (To::Client, splice.server_next as u32),
                (To::Client, splice.client_acknowledged as u32),
            ],
        };
        resets.dedup();
        resets.into_iter().map(|(to, number)| self.frame(to, number, |tcp| tcp.rst())).collect()
    }

    fn frame(&self, to: To, sequence: u32, flag: impl FnOnce(Tcp) -> Tcp) -> Vec<u8> {
        let route = self.splice.route();
        let ends = if to == To::Server { self.ends } else { self.ends.reversed() };
        let segment = flag(inject::segment(&ends, sequence, route.window));
        inject::frame(self.link_header(to), segment, self.way(to))
    }

    fn way(&self, to: To) -> Injection {
        Injection {
            interface: self.splice.route().interface,
            is_inbound: (to == To::Server).into(),
        }
    }

    /// For an interface that has none, the kernel takes it off again.
    fn link_header(&self, to: To) -> Vec<u8> {
        let route = self.splice.route();
        let mut header: Vec<_> = route.link.into_iter().take(route.link_length as usize).collect();
        if header.len() < ADDRESSES {
            return inject::ethernet([0; 6], self.ends.family);
        }
        if to == To::Client {
            header[..ADDRESSES].rotate_left(ADDRESSES / 2);
        }
        if route.tag != [0; 4] {
            header.splice(ADDRESSES..ADDRESSES, route.tag);
        }
        header
    }
}
