//! Asking the kernel over netlink. Callers parse only the attributes that they want, so that those of a
//! newer kernel do no harm.

use std::{io, os::fd::OwnedFd};

use netlink_packet_core::{DefaultNla, Emitable, NlasIterator};
use nix::{setsockopt_impl, sockopt_impl};
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send,
    socket_with,
};

/// The length of an `nlmsghdr`.
const HEADER: usize = 16;
const LONGEST_DATAGRAM: usize = 1 << 16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;

sockopt_impl!(
    /// Without it, a dump ignores the attributes of its request.
    StrictChecks,
    SetOnly,
    libc::SOL_NETLINK,
    libc::NETLINK_GET_STRICT_CHK,
    bool
);

pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn route() -> io::Result<Self> {
        Self::open(None)
    }

    pub fn sock_diag() -> io::Result<Self> {
        Self::open(Some(netlink::SOCK_DIAG))
    }

    pub fn netfilter() -> io::Result<Self> {
        Self::open(Some(netlink::NETFILTER))
    }

    fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let socket =
            socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
        nix::sys::socket::setsockopt(&socket, StrictChecks, &true)?;
        Ok(Self(socket))
    }

    /// Returns the body of the one answer.
    pub fn ask(&self, kind: u16, flags: i32, body: &[u8]) -> io::Result<Vec<u8>> {
        let mut answer = Vec::new();
        self.exchange(kind, flags, body, |body| answer = body.to_vec())?;
        Ok(answer)
    }

    /// Shows `visit` the body of each answer, in constant memory.
    pub fn dump(&self, kind: u16, body: &[u8], visit: impl FnMut(&[u8])) -> io::Result<()> {
        self.exchange(kind, libc::NLM_F_DUMP, body, visit)
    }

    fn exchange(
        &self,
        kind: u16,
        flags: i32,
        body: &[u8],
        mut visit: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let is_dump = flags == libc::NLM_F_DUMP;
        let (length, flags) = ((HEADER + body.len()) as u32, (flags | libc::NLM_F_REQUEST) as u16);
        let message =
            [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body];
        send(&self.0, &message.concat(), SendFlags::empty())?;
        let mut datagram = vec![0; LONGEST_DATAGRAM];
        loop {
            let (length, _) = recv(&self.0, &mut datagram[..], RecvFlags::empty())?;
            let mut rest = &datagram[..length];
            while let Some((length, kind)) = read::<u32>(rest, 0).zip(read::<u16>(rest, 4)) {
                let body = rest.get(HEADER..length as usize).ok_or(io::ErrorKind::InvalidData)?;
                if [libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&kind.into()) {
                    return match read::<i32>(body, 0) {
                        Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok(()),
                    };
                }
                visit(body);
                if !is_dump {
                    return Ok(());
                }
                rest = rest.get(length.next_multiple_of(4) as usize..).unwrap_or_default();
            }
        }
    }
}

pub fn read<T: bytemuck::Pod>(bytes: &[u8], offset: usize) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(bytes.get(offset..offset + size_of::<T>())?))
}

/// The value at a path of nested attributes.
pub fn find<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |within, &kind| {
        Some(NlasIterator::new(within).ok()?.find(|found| found.kind_bare() == kind)?.value())
    })
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    [DefaultNla::new(kind, value.into())].emit(&mut bytes).expect("it is short");
    bytes
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}
