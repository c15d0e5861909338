//! Loading and running programs that aya-obj has relocated.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
};

use aya_obj::{
    Function, Program, ProgramSection,
    generated::{
        BPF_F_XDP_HAS_FRAGS,
        bpf_attach_type::BPF_XDP,
        bpf_cmd, bpf_prog_info,
        bpf_prog_type::{BPF_PROG_TYPE_SCHED_CLS, BPF_PROG_TYPE_XDP},
    },
};

use super::call::{bpf, information, open, raw};

pub fn load_btf(types: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel reads `types` within its length, and returns a new descriptor.
    unsafe {
        open(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            attributes.__bindgen_anon_7.btf = types.as_ptr() as u64;
            attributes.__bindgen_anon_7.btf_size = types.len() as u32;
        })
    }
}

/// The verifier writes to `log`, unless that is empty.
pub fn load_program(
    name: &str,
    header: &Program,
    code: &Function,
    types: BorrowedFd,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    /// The verifier gives up when a signal comes.
    const ATTEMPTS: usize = 5;
    let (kind, hook, flags) = match header.section {
        ProgramSection::Xdp { frags, .. } => {
            (BPF_PROG_TYPE_XDP, BPF_XDP as u32, if frags { BPF_F_XDP_HAS_FRAGS } else { 0 })
        }
        ProgramSection::SchedClassifier => (BPF_PROG_TYPE_SCHED_CLS, 0, 0),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    let (functions, lines) = (code.func_info.func_info_bytes(), code.line_info.line_info_bytes());
    let records = |bytes: &[u8], size: usize| bytes.len().checked_div(size).unwrap_or(0) as u32;
    // SAFETY: each array outlives the call and has its own length, and a new descriptor comes back.
    let mut load = || unsafe {
        open(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            let room = load.prog_name.len() - 1;
            let name = name.bytes().take(room);
            load.prog_name.iter_mut().zip(name).for_each(|(place, byte)| *place = byte as _);
            (load.prog_type, load.expected_attach_type, load.prog_flags) =
                (kind as u32, hook, flags);
            load.license = header.license.as_ptr() as u64;
            load.insns = code.instructions.as_ptr() as u64;
            load.insn_cnt = code.instructions.len() as u32;
            load.prog_btf_fd = raw(types);
            load.func_info = functions.as_ptr() as u64;
            load.func_info_rec_size = code.func_info_rec_size as u32;
            load.func_info_cnt = records(&functions, code.func_info_rec_size);
            load.line_info = lines.as_ptr() as u64;
            load.line_info_rec_size = code.line_info_rec_size as u32;
            load.line_info_cnt = records(&lines, code.line_info_rec_size);
            if !log.is_empty() {
                (load.log_level, load.log_size) = (1, log.len() as u32);
                load.log_buf = log.as_mut_ptr() as u64;
            }
        })
    };
    for _ in 1..ATTEMPTS {
        match load() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
    load()
}

pub fn program_info(program: BorrowedFd) -> io::Result<bpf_prog_info> {
    // SAFETY: zeroed, this has no pointers.
    unsafe { information(program) }
}

/// Runs `program` once on `data`, which it may rewrite. Returns its action.
pub fn test_run(program: BorrowedFd, data: &mut Vec<u8>) -> io::Result<u32> {
    test_run_on(program, data, 0)
}

/// The same, and a TC program takes it to have arrived on `interface`, unless that is zero.
pub fn test_run_on(program: BorrowedFd, data: &mut Vec<u8>, interface: u32) -> io::Result<u32> {
    /// For a reply that is longer than its request.
    const GROWTH: usize = 1280;
    let length = data.len();
    data.resize(length + GROWTH, 0);
    // The start of a `__sk_buff`.
    let context = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, interface];
    // SAFETY: the kernel reads `context` and `length` bytes of `data`, then writes at most all of `data`.
    let (result, test) = unsafe {
        let (result, attributes) = bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
            attributes.test.prog_fd = raw(program);
            attributes.test.data_in = data.as_ptr() as u64;
            attributes.test.data_size_in = length as u32;
            attributes.test.data_out = data.as_mut_ptr() as u64;
            attributes.test.data_size_out = data.len() as u32;
            if interface != 0 {
                attributes.test.ctx_in = context.as_ptr() as u64;
                attributes.test.ctx_size_in = size_of_val(&context) as u32;
            }
        });
        (result, attributes.test)
    };
    data.truncate(test.data_size_out as usize);
    result.map(|_| test.retval)
}
