//! What `ip link` knows of an interface. Only the attributes wanted are parsed, so that those of a
//! newer kernel do no harm.

use anyhow::{Context, Result, ensure};
use netlink_packet_core::{NlasIterator, parse_string, parse_u32};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, recv, send, socket};

/// An `nlmsghdr` and an `ifinfomsg`, which begin both the request and the answer.
const HEADERS: usize = 32;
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
        let answer = ask(index)?;
        let attributes = answer.get(HEADERS..).context("the kernel's answer is too short")?;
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

fn ask(index: u32) -> Result<Vec<u8>> {
    let mut request = [0; HEADERS];
    request[..4].copy_from_slice(&(HEADERS as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&libc::RTM_GETLINK.to_ne_bytes());
    request[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    request[20..24].copy_from_slice(&index.to_ne_bytes());
    let route = socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    send(&route, &request, SendFlags::empty())?;
    let mut answer = vec![0; 1 << 16];
    let (length, _) = recv(&route, &mut answer[..], RecvFlags::empty())?;
    ensure!(answer[4..6] == libc::RTM_NEWLINK.to_ne_bytes(), "the kernel would not describe it");
    answer.truncate(length);
    Ok(answer)
}

/// The value at a path of nested attributes.
fn find<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |within, &kind| {
        Some(NlasIterator::new(within).ok()?.find(|found| found.kind_bare() == kind)?.value())
    })
}
