//! Asking the kernel for each feature of BPF that the programs need, so that a refusal can name what is missing.
//! TCX is asked for in [`crate::host::kernel`], since the agent can do without it.

use std::{
    fmt::{self, Display},
    io,
};

use aya_obj::generated::{
    BPF_F_XDP_HAS_FRAGS,
    bpf_func_id::{self, *},
    bpf_map_type::{BPF_MAP_TYPE_ARRAY, BPF_MAP_TYPE_RINGBUF},
    bpf_prog_type::{BPF_PROG_TYPE_SCHED_CLS, BPF_PROG_TYPE_XDP},
};

use super::sys::{Instruction, try_map, try_program};

pub struct Feature {
    name: &'static str,
    /// What it is needed for.
    purpose: &'static str,
    /// Otherwise only the rules that `purpose` names need it.
    pub is_always_needed: bool,
    /// False only if the kernel says no. Any other failure, such as a lack of privileges, proves nothing.
    may_be_there: fn() -> bool,
}

impl Display for Feature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "this kernel lacks {}, which is needed {}", self.name, self.purpose)
    }
}

const fn always(name: &'static str, purpose: &'static str, may_be_there: fn() -> bool) -> Feature {
    Feature { name, purpose, is_always_needed: true, may_be_there }
}

const fn sometimes(
    name: &'static str,
    purpose: &'static str,
    may_be_there: fn() -> bool,
) -> Feature {
    Feature { is_always_needed: false, ..always(name, purpose, may_be_there) }
}

static FEATURES: &[Feature] = &[
    always("XDP programs (CONFIG_BPF_SYSCALL)", "to see packets", || takes_xdp(0, &[])),
    always("multi-buffer XDP", "for large and merged frames", || {
        takes_xdp(BPF_F_XDP_HAS_FRAGS, &[])
    }),
    always(
        "BPF's compare-and-swap",
        "to charge a bucket exactly from several CPUs",
        has_compare_and_swap,
    ),
    always("global functions in BTF", "to verify the program", has_global_functions),
    always("BPF ring buffers", "to report to the agent", || {
        is_known(try_map(BPF_MAP_TYPE_RINGBUF, 0, (0, 0), rustix::param::page_size() as u32))
    }),
    always("BPF arrays that can be mapped into memory", "to share state with the agent", || {
        const BPF_F_MMAPABLE: u32 = 1 << 10;
        is_known(try_map(BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, (4, 8), 1))
    }),
    always("bpf_jiffies64", "to time cached refusals", || has_helper(BPF_FUNC_jiffies64)),
    always("bpf_xdp_load_bytes", "to read unusual headers", || has_helper(BPF_FUNC_xdp_load_bytes)),
    always("bpf_xdp_get_buff_len", "to measure large frames", || {
        has_helper(BPF_FUNC_xdp_get_buff_len)
    }),
    always("bpf_check_mtu", "to count merged frames", || has_helper(BPF_FUNC_check_mtu)),
    sometimes("bpf_xdp_store_bytes", "for rules that send replies", || {
        has_helper(BPF_FUNC_xdp_store_bytes)
    }),
    sometimes("bpf_loop", "for max_open and unit = \"requests\"", || has_helper(BPF_FUNC_loop)),
    sometimes("bpf_ktime_get_coarse_ns", "for challenge", || {
        has_helper(BPF_FUNC_ktime_get_coarse_ns)
    }),
    sometimes("bpf_skc_lookup_tcp", "for max_open and challenge", || {
        has_helper(BPF_FUNC_skc_lookup_tcp)
    }),
    sometimes(
        "TC programs (CONFIG_NET_CLS_ACT)",
        "for challenge, leaky buckets and unit = \"requests\"",
        || is_known(try_program(BPF_PROG_TYPE_SCHED_CLS, 0, &RETURN).0),
    ),
];

pub fn missing_features() -> Vec<&'static Feature> {
    FEATURES.iter().filter(|feature| !(feature.may_be_there)()).collect()
}

const fn step(opcode: u8, registers: u8, offset: i16, constant: i32) -> Instruction {
    Instruction { opcode, registers, offset, constant }
}

/// `r0 = 0; exit`
const RETURN: [Instruction; 2] = [step(0xb7, 0, 0, 0), step(0x95, 0, 0, 0)];

fn is_known(result: io::Result<()>) -> bool {
    // The last is the kernel's own ENOTSUPP, from a JIT that lacks an instruction.
    const UNKNOWN: [i32; 4] = [libc::EINVAL, libc::ENOSYS, libc::E2BIG, 524];
    !result.is_err_and(|error| error.raw_os_error().is_some_and(|code| UNKNOWN.contains(&code)))
}

fn takes_xdp(flags: u32, start: &[Instruction]) -> bool {
    is_known(try_program(BPF_PROG_TYPE_XDP, flags, &[start, &RETURN].concat()).0)
}

fn has_compare_and_swap() -> bool {
    // `r0 = 0; *(r10 - 8) = r0; r0 = cmpxchg(r10 - 8, r0, r0)`
    takes_xdp(0, &[RETURN[0], step(0x7b, 0x0a, -8, 0), step(0xdb, 0x0a, -8, 0xf1)])
}

fn has_global_functions() -> bool {
    // aya's own probes take any failure for a no.
    try_program(BPF_PROG_TYPE_XDP, 0, &RETURN).0.is_err()
        || aya::features().btf().is_some_and(|btf| btf.btf_func_global())
}

fn has_helper(helper: bpf_func_id) -> bool {
    knows_helper(helper as i32)
}

/// The call has no arguments, so the verifier refuses it either way. What it complains of tells the two apart.
fn knows_helper(number: i32) -> bool {
    let (_, log) =
        try_program(BPF_PROG_TYPE_XDP, 0, &[step(0x85, 0, 0, number), RETURN[0], RETURN[1]]);
    !["invalid func", "unknown func", "cannot use helper"].iter().any(|words| log.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn each_kind_of_probe_tells_what_is_there_from_what_is_not() {
        assert_eq!(Vec::from_iter(missing_features().iter().map(|it| it.name)), [""; 0]);
        assert!(!knows_helper(100_000));
        assert!(!has_helper(BPF_FUNC_skb_change_tail), "that one is for TC");
        assert!(!takes_xdp(1 << 30, &[]));
        assert!(!takes_xdp(0, &[RETURN[0], step(0x7b, 0x0a, -8, 0), step(0xdb, 0x0a, -8, 0x7777)]));
        assert!(!is_known(try_map(BPF_MAP_TYPE_ARRAY, 1 << 30, (4, 8), 1)));
    }
}
