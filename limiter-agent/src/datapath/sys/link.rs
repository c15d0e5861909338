//! Links, and pins of any kind of object.

use std::{
    ffi::CString,
    io,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use aya_obj::generated::{
    BPF_F_AFTER, BPF_F_BEFORE, BPF_F_LINK, bpf_attach_type, bpf_cmd, bpf_link_info,
};

use super::call::{bpf, information, open, raw};
use crate::host::interfaces::Direction;

pub fn create_xdp_link(
    program: BorrowedFd,
    interface: u32,
    mode_flags: u32,
) -> io::Result<OwnedFd> {
    create_link(program, interface, bpf_attach_type::BPF_XDP, mode_flags, None)
}

/// Right `after` a link, or else first in line, since another program may redirect the packet away.
pub fn create_tcx_link(
    program: BorrowedFd,
    interface: u32,
    direction: Direction,
    after: Option<BorrowedFd>,
) -> io::Result<OwnedFd> {
    let place = if after.is_some() { BPF_F_AFTER | BPF_F_LINK } else { BPF_F_BEFORE };
    create_link(program, interface, tcx_hook(direction), place, after)
}

pub(super) fn tcx_hook(direction: Direction) -> bpf_attach_type {
    match direction {
        Direction::Ingress => bpf_attach_type::BPF_TCX_INGRESS,
        Direction::Egress => bpf_attach_type::BPF_TCX_EGRESS,
    }
}

/// The ids of the programs on a TCX hook, in the order in which they run. aya would also open each, which
/// takes `CAP_SYS_ADMIN`.
pub fn tcx_programs(interface: u32, direction: Direction) -> io::Result<Vec<u32>> {
    const MOST_ON_A_HOOK: usize = 64;
    let mut ids = vec![0u32; MOST_ON_A_HOOK];
    // SAFETY: `ids` has room for that many, and the kernel sets the count.
    let (result, count) = unsafe {
        let (result, attributes) = bpf(bpf_cmd::BPF_PROG_QUERY, |attributes| {
            attributes.query.__bindgen_anon_1.target_ifindex = interface;
            attributes.query.attach_type = tcx_hook(direction) as u32;
            attributes.query.prog_ids = ids.as_mut_ptr() as u64;
            attributes.query.__bindgen_anon_2.count = MOST_ON_A_HOOK as u32;
        });
        (result, attributes.query.__bindgen_anon_2.count)
    };
    ids.truncate(count as usize);
    result.map(|_| ids)
}

/// Attaches `program` until the link, and any pin of it, is gone. Never replaces another program.
fn create_link(
    program: BorrowedFd,
    interface: u32,
    hook: bpf_attach_type,
    flags: u32,
    neighbour: Option<BorrowedFd>,
) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers, and the call returns a new descriptor.
    unsafe {
        open(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            attributes.link_create.__bindgen_anon_1.prog_fd = raw(program);
            attributes.link_create.__bindgen_anon_2.target_ifindex = interface;
            attributes.link_create.attach_type = hook as u32;
            attributes.link_create.flags = flags;
            attributes.link_create.__bindgen_anon_3.tcx.__bindgen_anon_1.relative_fd =
                neighbour.map_or(0, raw);
        })
    }
}

/// Swaps a link's program. Each packet meets either the old one or the new.
pub fn update_link(link: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: there are no pointers.
    let (result, _) = unsafe {
        bpf(bpf_cmd::BPF_LINK_UPDATE, |attributes| {
            attributes.link_update.link_fd = raw(link);
            attributes.link_update.__bindgen_anon_1.new_prog_fd = raw(program);
        })
    };
    result.map(drop)
}

/// Detaches a link even though others hold it open.
pub fn detach_link(link: BorrowedFd) -> io::Result<()> {
    // SAFETY: there are no pointers.
    let (result, _) = unsafe {
        bpf(bpf_cmd::BPF_LINK_DETACH, |attributes| attributes.link_detach.link_fd = raw(link))
    };
    result.map(drop)
}

pub struct LinkInfo {
    /// Its index, or zero.
    pub interface: u32,
    pub program_id: u32,
}

/// Of an XDP or TC link.
pub fn link_info(link: BorrowedFd) -> io::Result<LinkInfo> {
    // SAFETY: zeroed, this has no pointers; both kinds of link have the index first.
    unsafe {
        let info = information::<bpf_link_info>(link)?;
        Ok(LinkInfo { interface: info.__bindgen_anon_1.xdp.ifindex, program_id: info.prog_id })
    }
}

pub fn pin(object: BorrowedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call.
    let (result, _) = unsafe {
        bpf(bpf_cmd::BPF_OBJ_PIN, |attributes| {
            attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64;
            attributes.__bindgen_anon_4.bpf_fd = raw(object);
        })
    };
    result.map(drop)
}

pub fn open_pinned(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call, which returns a new descriptor.
    unsafe {
        open(bpf_cmd::BPF_OBJ_GET, |attributes| {
            attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64;
        })
    }
}
