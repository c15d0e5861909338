//! Making a tiny program or map, only to see whether the kernel takes it.

use std::{ffi::CStr, io};

use aya_obj::generated::{bpf_cmd, bpf_map_type, bpf_prog_type};

use super::call::open;

/// As the kernel lays one out.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    pub opcode: u8,
    /// The source in the high four bits, and the destination in the low ones.
    pub registers: u8,
    pub offset: i16,
    pub constant: i32,
}

/// Also returns what the verifier said.
pub fn try_program(
    kind: bpf_prog_type,
    flags: u32,
    code: &[Instruction],
) -> (io::Result<()>, String) {
    let mut log = [0u8; 4096];
    // SAFETY: each array outlives the call and has its own length, and a new descriptor comes back.
    let program = unsafe {
        open(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            (load.prog_type, load.prog_flags) = (kind as u32, flags);
            load.license = c"Dual MIT/GPL".as_ptr() as u64;
            (load.insns, load.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
            (load.log_level, load.log_size) = (1, log.len() as u32);
            load.log_buf = log.as_mut_ptr() as u64;
        })
    };
    (
        program.map(drop),
        CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned(),
    )
}

/// `sizes` are those of a key and of a value.
pub fn try_map(kind: bpf_map_type, flags: u32, sizes: (u32, u32), entries: u32) -> io::Result<()> {
    // SAFETY: there are no pointers, and a new descriptor comes back.
    let map = unsafe {
        open(bpf_cmd::BPF_MAP_CREATE, |attributes| {
            let map = &mut attributes.__bindgen_anon_1;
            (map.map_type, map.map_flags, map.max_entries) = (kind as u32, flags, entries);
            (map.key_size, map.value_size) = sizes;
        })
    };
    map.map(drop)
}
