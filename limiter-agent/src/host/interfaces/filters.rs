//! TC programs as `clsact` filters, for kernels before 6.6. Unlike a link, a filter outlives its process.
//!
//! aya attaches only programs that it has loaded itself.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use libc::{
    NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, RTM_DELTFILTER, RTM_NEWQDISC, RTM_NEWTFILTER,
    TCA_KIND, TCA_OPTIONS,
};

use crate::host::netlink::{Netlink, attribute};

/// The qdisc's handle and parent, and its two hooks.
const CLSACT: [u32; 2] = [0xffff_0000, 0xffff_fff1];
const INGRESS: u32 = 0xffff_fff2;
const EGRESS: u32 = 0xffff_fff3;
/// Always the same, so that any later agent finds the filters.
const PRIORITY: u32 = 17;
const HANDLE: u32 = 0x6c6d;
const TCA_BPF_FD: u16 = 6;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_FLAGS: u16 = 8;
const DIRECT_ACTION: u32 = 1;

/// Dropping it removes them, unless they are to stay.
pub struct Filters {
    interface: u32,
    stays: AtomicBool,
}

impl Filters {
    /// If they replace an earlier agent's, they are to stay.
    pub fn install(interface: u32, [ingress, egress]: [BorrowedFd; 2]) -> io::Result<Self> {
        // This fails if an `ingress` qdisc is in its place, which would take both filters for its own.
        let kind = attribute(TCA_KIND, b"clsact\0");
        request(RTM_NEWQDISC, NLM_F_CREATE, [interface, CLSACT[0], CLSACT[1], 0], &[kind])?;
        let filters = Self { interface, stays: false.into() };
        for (hook, program) in [(EGRESS, egress), (INGRESS, ingress)] {
            let options = [
                attribute(TCA_BPF_FD, &program.as_raw_fd().to_ne_bytes()),
                attribute(TCA_BPF_NAME, b"limiter\0"),
                attribute(TCA_BPF_FLAGS, &DIRECT_ACTION.to_ne_bytes()),
            ];
            let filter = [bpf_kind(), attribute(TCA_OPTIONS, &options.concat())];
            let add = |flags| {
                request(RTM_NEWTFILTER, NLM_F_CREATE | flags, place(interface, hook), &filter)
            };
            match add(NLM_F_EXCL) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    filters.set_stays(true);
                    add(NLM_F_REPLACE)?;
                }
                added => added?,
            }
        }
        Ok(filters)
    }

    pub fn set_stays(&self, stays: bool) {
        self.stays.store(stays, Relaxed);
    }

    /// Any that are there. The qdisc stays, since others may have come to use it.
    pub fn remove(interface: u32) {
        for hook in [INGRESS, EGRESS] {
            request(RTM_DELTFILTER, 0, place(interface, hook), &[bpf_kind()]).ok();
        }
    }
}

impl Drop for Filters {
    fn drop(&mut self) {
        if !*self.stays.get_mut() {
            Self::remove(self.interface);
        }
    }
}

fn bpf_kind() -> Vec<u8> {
    attribute(TCA_KIND, b"bpf\0")
}

fn place(interface: u32, hook: u32) -> [u32; 4] {
    [interface, HANDLE, hook, PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be())]
}

/// `place` is a `tcmsg` after its first word.
fn request(kind: u16, flags: i32, place: [u32; 4], rest: &[Vec<u8>]) -> io::Result<()> {
    let body = [&[0; 4], bytemuck::bytes_of(&place), &rest.concat()].concat();
    Netlink::route()?.ask(kind, flags | libc::NLM_F_ACK, &body).map(drop)
}
