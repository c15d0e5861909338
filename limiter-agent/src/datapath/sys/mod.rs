//! The `bpf` calls that aya lacks, or makes in a way that we cannot use.
//!
//! aya has no batch calls, and when a link is refused it falls back to a netlink attachment, which
//! would outlive the process.
#![expect(unsafe_code, reason = "the bpf system call takes raw pointers")]

mod mapped;
mod table;

use std::{
    ffi::CString,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use aya_obj::generated::{
    BPF_F_AFTER, BPF_F_BEFORE, BPF_F_LINK, bpf_attach_type, bpf_attr, bpf_cmd, bpf_link_info,
};

pub use self::{
    mapped::{Mapped, MappedWords},
    table::{Table, per_cpu_suffixes},
};

/// # Safety
///
/// Every pointer that `fill` stores must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> (io::Result<i32>, bpf_attr) {
    // SAFETY: the attributes are all integers.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    let size = size_of::<bpf_attr>();
    // SAFETY: the caller vouches for the pointers.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as i32, &raw mut attributes, size) };
    (if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }, attributes)
}

fn raw(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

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
    after: Option<BorrowedFd>,
) -> io::Result<OwnedFd> {
    let place = if after.is_some() { BPF_F_AFTER | BPF_F_LINK } else { BPF_F_BEFORE };
    create_link(program, interface, bpf_attach_type::BPF_TCX_INGRESS, place, after)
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
        let (link, _) = bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            attributes.link_create.__bindgen_anon_1.prog_fd = raw(program);
            attributes.link_create.__bindgen_anon_2.target_ifindex = interface;
            attributes.link_create.attach_type = hook as u32;
            attributes.link_create.flags = flags;
            attributes.link_create.__bindgen_anon_3.tcx.__bindgen_anon_1.relative_fd =
                neighbour.map_or(0, raw);
        });
        Ok(OwnedFd::from_raw_fd(link?))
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

/// The index of the interface that an XDP or TC link is on, or zero.
pub fn link_interface(link: BorrowedFd) -> io::Result<u32> {
    // SAFETY: zeroed, this has no pointers; both kinds of link have the index first.
    unsafe { Ok(information::<bpf_link_info>(link)?.__bindgen_anon_1.xdp.ifindex) }
}

/// # Safety
///
/// `T` must be one of the kernel's `bpf_*_info` structures.
unsafe fn information<T>(object: BorrowedFd) -> io::Result<T> {
    // SAFETY: those are all integers, and the kernel writes no more than their size.
    unsafe {
        let mut info: T = std::mem::zeroed();
        let (result, _) = bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
            attributes.info.bpf_fd = raw(object);
            attributes.info.info = &raw mut info as u64;
            attributes.info.info_len = size_of::<T>() as u32;
        });
        result.map(|_| info)
    }
}

fn at_path(command: bpf_cmd, path: &Path, object: u32) -> io::Result<i32> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call.
    let (result, _) = unsafe {
        bpf(command, |attributes| {
            attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64;
            attributes.__bindgen_anon_4.bpf_fd = object;
        })
    };
    result
}

pub fn pin(object: BorrowedFd, path: &Path) -> io::Result<()> {
    at_path(bpf_cmd::BPF_OBJ_PIN, path, raw(object)).map(drop)
}

pub fn open_pinned(path: &Path) -> io::Result<OwnedFd> {
    // SAFETY: the call returns a new descriptor.
    at_path(bpf_cmd::BPF_OBJ_GET, path, 0).map(|object| unsafe { OwnedFd::from_raw_fd(object) })
}

/// Runs `program` once on `data`, which it may rewrite. Returns its action.
pub fn test_run(program: BorrowedFd, data: &mut Vec<u8>) -> io::Result<u32> {
    /// For a reply that is longer than its request.
    const GROWTH: usize = 1280;
    let length = data.len();
    data.resize(length + GROWTH, 0);
    // SAFETY: the kernel reads `length` bytes of `data`, then writes at most all of it.
    let (result, test) = unsafe {
        let (result, attributes) = bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
            attributes.test.prog_fd = raw(program);
            attributes.test.data_in = data.as_ptr() as u64;
            attributes.test.data_size_in = length as u32;
            attributes.test.data_out = data.as_mut_ptr() as u64;
            attributes.test.data_size_out = data.len() as u32;
        });
        (result, attributes.test)
    };
    data.truncate(test.data_size_out as usize);
    result.map(|_| test.retval)
}

/// Makes `placeholder`'s number refer to `map`, so that programs relocated against the first use the
/// second. aya can share a map between loads only through a pin, which needs a mounted bpffs.
pub fn substitute(placeholder: BorrowedFd, map: BorrowedFd) -> io::Result<()> {
    // SAFETY: the number stays open, and its owner still closes it exactly once.
    let result = unsafe { libc::dup3(map.as_raw_fd(), placeholder.as_raw_fd(), libc::O_CLOEXEC) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
