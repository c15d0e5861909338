//! What `ip link` knows of an interface. Only the attributes wanted are parsed, so that those of a
//! newer kernel do no harm.

use std::io;

use anyhow::{Context, Result};
use netlink_packet_core::{NlasIterator, parse_string, parse_u32};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, recv, send, socket};

/// The lengths of an `nlmsghdr` and an `ifinfomsg`.
const HEADER: usize = 16;
const LINK_HEADER: usize = 16;
const IFLA_XDP_ATTACHED: u16 = 2;
const IFLA_XDP_PROG_ID: u16 = 4;
const XDP_ATTACHED_SKB: u8 = 2;

#[derive(Clone, Debug, Default)]
pub struct Details {
    pub name: String,
    pub mtu: u32,
    /// Such as `veth` or `bond`; hardware has none.
    pub kind: Option<String>,
    pub master: Option<u32>,
    pub xdp_program: Option<u32>,
    pub xdp_is_generic: bool,
}

impl Details {
    pub fn of(index: u32) -> Result<Self> {
        let question = [0, index, 0, 0];
        let answer = request(libc::RTM_GETLINK, 0, bytemuck::bytes_of(&question))
            .context("the kernel would not describe it")?;
        let attributes = answer.get(LINK_HEADER..).context("the kernel's answer is too short")?;
        let number = |path: &[u16]| parse_u32(find(attributes, path)?).ok();
        let text = |path: &[u16]| parse_string(find(attributes, path)?).ok();
        Ok(Self {
            name: text(&[libc::IFLA_IFNAME]).unwrap_or_else(|| format!("interface {index}")),
            mtu: number(&[libc::IFLA_MTU]).context("the kernel gave no MTU")?,
            kind: text(&[libc::IFLA_LINKINFO, libc::IFLA_INFO_KIND]),
            master: number(&[libc::IFLA_MASTER]),
            xdp_program: number(&[libc::IFLA_XDP, IFLA_XDP_PROG_ID]),
            xdp_is_generic: find(attributes, &[libc::IFLA_XDP, IFLA_XDP_ATTACHED])
                == Some(&[XDP_ATTACHED_SKB]),
        })
    }
}

/// Sends one routing message, and returns the body of the answer.
pub(super) fn request(kind: u16, flags: i32, body: &[u8]) -> io::Result<Vec<u8>> {
    let (length, flags) = ((HEADER + body.len()) as u32, (flags | libc::NLM_F_REQUEST) as u16);
    let message =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body];
    let route = socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    send(&route, &message.concat(), SendFlags::empty())?;
    let mut answer = vec![0; 1 << 16];
    let (length, _) = recv(&route, &mut answer[..], RecvFlags::empty())?;
    let code: i32 = bytemuck::pod_read_unaligned(&answer[HEADER..][..4]);
    if answer[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes() && code != 0 {
        return Err(io::Error::from_raw_os_error(-code));
    }
    Ok(answer[HEADER..length.max(HEADER)].to_vec())
}

/// The value at a path of nested attributes.
fn find<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |within, &kind| {
        Some(NlasIterator::new(within).ok()?.find(|found| found.kind_bare() == kind)?.value())
    })
}
