//! The `bpf` system call.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attr, bpf_cmd};

/// # Safety
///
/// Every pointer that `fill` stores must be valid for what `command` does with it.
pub unsafe fn bpf(
    command: bpf_cmd,
    fill: impl FnOnce(&mut bpf_attr),
) -> (io::Result<i32>, bpf_attr) {
    // SAFETY: the attributes are all integers.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    let size = size_of::<bpf_attr>();
    // SAFETY: the caller vouches for the pointers.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as i32, &raw mut attributes, size) };
    (if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }, attributes)
}

pub fn raw(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

/// # Safety
///
/// As for [`bpf`], and `command` must return a new descriptor.
pub unsafe fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, fill).0?)) }
}

/// # Safety
///
/// `T` must be one of the kernel's `bpf_*_info` structures.
pub unsafe fn information<T>(object: BorrowedFd) -> io::Result<T> {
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
