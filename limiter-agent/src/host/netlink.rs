//! Sending requests to the kernel over netlink.
//!
//! Requests are the typed messages of the `netlink-packet-*` crates. Replies stay bytes, because those
//! crates reject a whole message for one attribute that a newer kernel has changed. Callers parse the
//! fixed header, and then only the attributes that they need, with [`attributes`] or [`find`].

use std::io;

use netlink_packet_core::{
    DefaultNla, DoneBuffer, Emitable, NLA_HEADER_SIZE, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_ALIGNTO,
    NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader, NetlinkSerializable, NlaBuffer,
    NlasIterator,
};
use netlink_sys::{Socket, protocols};

const LONGEST_DATAGRAM: usize = 1 << 16;

pub struct Netlink(Socket);

impl Netlink {
    pub fn route() -> io::Result<Self> {
        Self::open(protocols::NETLINK_ROUTE)
    }

    pub fn sock_diag() -> io::Result<Self> {
        Self::open(protocols::NETLINK_SOCK_DIAG)
    }

    pub fn netfilter() -> io::Result<Self> {
        Self::open(protocols::NETLINK_NETFILTER)
    }

    fn open(protocol: isize) -> io::Result<Self> {
        let socket = Socket::new(protocol)?;
        // Without this, a dump ignores the attributes of its request.
        socket.set_netlink_get_strict_chk(true)?;
        Ok(Self(socket))
    }

    /// Returns the payload of the one reply, which is empty if the reply is an acknowledgement.
    pub fn ask(&self, request: &impl NetlinkSerializable, flags: u16) -> io::Result<Vec<u8>> {
        self.ask_with(request, &[], flags)
    }

    /// Like [`Netlink::ask`], with `extra` attributes that the request's type has no field for.
    pub fn ask_with(
        &self,
        request: &impl NetlinkSerializable,
        extra: &[DefaultNla],
        flags: u16,
    ) -> io::Result<Vec<u8>> {
        let mut reply = Vec::new();
        self.send(request, extra, flags)?;
        self.receive(false, |payload| reply = payload.to_vec())?;
        Ok(reply)
    }

    /// Calls `visit` with the payload of each reply. Only one datagram is in memory at a time.
    pub fn dump(
        &self,
        request: &impl NetlinkSerializable,
        visit: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.dump_with(request, &[], visit)
    }

    /// Like [`Netlink::dump`], with `extra` attributes.
    pub fn dump_with(
        &self,
        request: &impl NetlinkSerializable,
        extra: &[DefaultNla],
        visit: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.send(request, extra, NLM_F_DUMP)?;
        self.receive(true, visit)
    }

    fn send(
        &self,
        request: &impl NetlinkSerializable,
        extra: &[DefaultNla],
        flags: u16,
    ) -> io::Result<()> {
        let mut header = NetlinkHeader::default();
        let (start, end) = (header.buffer_len(), header.buffer_len() + request.buffer_len());
        let mut message = vec![0; end + extra.buffer_len()];
        header.length = message.len() as u32;
        header.message_type = request.message_type();
        header.flags = flags | NLM_F_REQUEST;
        header.emit(&mut message);
        request.serialize(&mut message[start..end]);
        extra.emit(&mut message[end..]);
        self.0.send(&message, 0).map(drop)
    }

    fn receive(&self, is_dump: bool, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        let mut datagram = Vec::with_capacity(LONGEST_DATAGRAM);
        loop {
            datagram.clear();
            self.0.recv(&mut datagram, 0)?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                if [NLMSG_ERROR, NLMSG_DONE].contains(&message.message_type()) {
                    // Both start with zero, or with a negative errno.
                    return match DoneBuffer::new_checked(message.payload()).map(|it| it.code()) {
                        Ok(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok(()),
                    };
                }
                visit(message.payload());
                if !is_dump {
                    return Ok(());
                }
                let length = message.length().next_multiple_of(NLMSG_ALIGNTO.into());
                rest = rest.get(length as usize..).unwrap_or_default();
            }
        }
    }
}

/// The attributes in `bytes`, not yet parsed.
pub fn attributes(bytes: &[u8]) -> impl Iterator<Item = NlaBuffer<&[u8]>> {
    NlasIterator::new(bytes).map_while(Result::ok)
}

/// The value at a path of nested attributes, such as `[IFLA_LINKINFO, IFLA_INFO_KIND]`.
pub fn find<'a>(bytes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(bytes, |within, &kind| {
        let found = attributes(within).find(|found| found.kind() == kind)?;
        // `NlaBuffer::value` would borrow from `found`, which ends here.
        found.into_inner().get(NLA_HEADER_SIZE..found.length().into())
    })
}
