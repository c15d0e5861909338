//! The segments that the agent sends on a spliced connection, numbered as the client knows it.

use etherparse::{EtherType, PacketBuilder, PacketBuilderStep, TcpHeader};
use limiter_common::{
    state::Family,
    tcp::{
        cookie::Handshake,
        ends::Ends,
        splice::{Injection, Splice},
    },
};

const HOP_LIMIT: u8 = 64;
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

    fn frame(
        &self,
        to: To,
        sequence: u32,
        flag: impl FnOnce(PacketBuilderStep<TcpHeader>) -> PacketBuilderStep<TcpHeader>,
    ) -> Vec<u8> {
        let route = self.splice.route();
        let Ends { client: from, server: onto, family, ports } =
            if to == To::Server { self.ends } else { self.ends.reversed() };
        let [from, onto]: [[u8; 16]; 2] = bytemuck::cast([from, onto]);
        let ip = match family {
            Family::V4 => {
                let short = |[a, b, c, d, ..]: [u8; 16]| [a, b, c, d];
                PacketBuilder::ipv4(short(from), short(onto), HOP_LIMIT)
            }
            _ => PacketBuilder::ipv6(from, onto, HOP_LIMIT),
        };
        let [source_port, port] = bytemuck::cast::<_, [u16; 2]>(ports).map(u16::from_be);
        let mut frame = self.link_header(to);
        flag(ip.tcp(source_port, port, sequence, route.window as u16))
            .write(&mut frame, &[])
            .expect("a bare segment fits any IP packet");
        let injection =
            Injection { interface: route.interface, is_inbound: (to == To::Server).into() };
        frame.extend(bytemuck::bytes_of(&injection));
        frame
    }

    /// For an interface that has none, the kernel takes it off again.
    fn link_header(&self, to: To) -> Vec<u8> {
        let route = self.splice.route();
        let mut header: Vec<_> = route.link.into_iter().take(route.link_length as usize).collect();
        if header.len() < ADDRESSES {
            let kind =
                if self.ends.family == Family::V4 { EtherType::IPV4 } else { EtherType::IPV6 };
            return [&[0; ADDRESSES][..], &kind.0.to_be_bytes()].concat();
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
