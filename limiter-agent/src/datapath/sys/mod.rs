//! The `bpf` calls that aya lacks, or makes in a way that we cannot use.
//!
//! aya has no batch calls. When a link is refused it falls back to a netlink attachment, which would
//! outlive the process, and it closes a link whose update fails, which would end enforcement.
#![expect(unsafe_code, reason = "the bpf system call takes raw pointers")]

mod call;
mod link;
mod mapped;
mod per_cpu;
mod probe;
mod program;
mod ring;
mod slots;
mod table;
mod unlinked;

pub use self::{
    link::{
        create_tcx_link, create_xdp_link, detach_link, link_info, open_pinned, pin, tcx_programs,
        update_link,
    },
    mapped::{Atomic, Mapped, MappedWords},
    per_cpu::PerCpuArray,
    probe::{Instruction, try_map, try_program},
    program::{load_btf, load_program, program_info, test_run, test_run_on},
    ring::Ring,
    slots::Slots,
    table::{Open, Table},
    unlinked::{attach_last, bind_map, detach, maps_of, open_map, open_program},
};
