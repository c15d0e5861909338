//! Programs that are attached without a link, and so outlive the process, and finding them again by id.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
};

use aya_obj::generated::{bpf_cmd, bpf_prog_info};

use super::{
    call::{bpf, open, raw},
    link::tcx_hook,
};
use crate::host::interfaces::Direction;

/// At the end of a TCX hook.
pub fn attach_last(program: BorrowedFd, interface: u32, direction: Direction) -> io::Result<()> {
    on_hook(bpf_cmd::BPF_PROG_ATTACH, program, interface, direction)
}

pub fn detach(program: BorrowedFd, interface: u32, direction: Direction) -> io::Result<()> {
    on_hook(bpf_cmd::BPF_PROG_DETACH, program, interface, direction)
}

fn on_hook(
    command: bpf_cmd,
    program: BorrowedFd,
    interface: u32,
    direction: Direction,
) -> io::Result<()> {
    // SAFETY: neither command has pointers.
    let (result, _) = unsafe {
        bpf(command, |attributes| {
            attributes.__bindgen_anon_5.__bindgen_anon_1.target_ifindex = interface;
            attributes.__bindgen_anon_5.attach_bpf_fd = raw(program);
            attributes.__bindgen_anon_5.attach_type = tcx_hook(direction) as u32;
        })
    };
    result.map(drop)
}

/// Makes `map` last as long as `program`.
pub fn bind_map(program: BorrowedFd, map: BorrowedFd) -> io::Result<()> {
    // SAFETY: there are no pointers.
    let (result, _) = unsafe {
        bpf(bpf_cmd::BPF_PROG_BIND_MAP, |attributes| {
            attributes.prog_bind_map.prog_fd = raw(program);
            attributes.prog_bind_map.map_fd = raw(map);
        })
    };
    result.map(drop)
}

/// The ids of the maps that `program` holds, in the order in which it got them.
pub fn maps_of(program: BorrowedFd) -> io::Result<Vec<u32>> {
    const MOST_MAPS: usize = 64;
    let mut ids = vec![0u32; MOST_MAPS];
    // SAFETY: the structure is all integers. `ids` has room for that many, and the kernel sets the count.
    let (result, count) = unsafe {
        let mut info = bpf_prog_info {
            nr_map_ids: MOST_MAPS as u32,
            map_ids: ids.as_mut_ptr() as u64,
            ..std::mem::zeroed()
        };
        let (result, _) = bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
            attributes.info.bpf_fd = raw(program);
            attributes.info.info = &raw mut info as u64;
            attributes.info.info_len = size_of::<bpf_prog_info>() as u32;
        });
        (result, info.nr_map_ids)
    };
    ids.truncate(count as usize);
    result.map(|_| ids)
}

/// It takes `CAP_SYS_ADMIN`.
pub fn open_program(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers, and the call returns a new descriptor.
    unsafe {
        open(bpf_cmd::BPF_PROG_GET_FD_BY_ID, |it| it.__bindgen_anon_6.__bindgen_anon_1.prog_id = id)
    }
}

/// It takes `CAP_SYS_ADMIN`.
pub fn open_map(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers, and the call returns a new descriptor.
    unsafe {
        open(bpf_cmd::BPF_MAP_GET_FD_BY_ID, |it| it.__bindgen_anon_6.__bindgen_anon_1.map_id = id)
    }
}
