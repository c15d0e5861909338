//! TC programs as `clsact` filters, for kernels before 6.6. Unlike a link, a filter outlives its process.
//!
//! aya attaches only programs that it has loaded itself.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::{
    RouteNetlinkMessage::{self, DelTrafficFilter, NewQueueDiscipline, NewTrafficFilter},
    tc::{TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcMessage, TcOption},
};

use crate::host::netlink::Netlink;

/// The `clsact` qdisc's handle, and its two hooks.
const QDISC: TcHandle = TcHandle { minor: 0, ..TcHandle::CLSACT };
const INGRESS: TcHandle = TcHandle { minor: TcHandle::MIN_INGRESS, ..QDISC };
const EGRESS: TcHandle = TcHandle { minor: TcHandle::MIN_EGRESS, ..QDISC };
/// These never change, so that any later agent finds the filters.
const PRIORITY: u32 = 17;
const HANDLE: u32 = 0x6c6d;

/// The two filters on one interface. Dropping this removes them, unless `stays` is set.
pub struct Filters {
    interface: u32,
    stays: AtomicBool,
}

impl Filters {
    /// Filters that replace an earlier agent's are set to stay, since its spliced connections need them.
    pub fn install(interface: u32, [ingress, egress]: [BorrowedFd; 2]) -> io::Result<Self> {
        // This fails if an `ingress` qdisc is in its place, which would take both filters for its own.
        let mut qdisc = TcMessage::with_index(interface as i32);
        (qdisc.header.handle, qdisc.header.parent) = (QDISC, TcHandle::CLSACT);
        qdisc.attributes.push(TcAttribute::Kind("clsact".into()));
        request(NewQueueDiscipline(qdisc), NLM_F_CREATE)?;
        let filters = Self { interface, stays: false.into() };
        for (hook, program) in [(EGRESS, egress), (INGRESS, ingress)] {
            let options = [
                TcFilterBpfOption::ProgFd(program.as_raw_fd() as u32),
                TcFilterBpfOption::ProgName("limiter".into()),
                TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
            ];
            let mut filter = filter(interface, hook);
            filter.attributes.push(TcAttribute::Options(options.map(TcOption::Bpf).into()));
            let add = |flags| request(NewTrafficFilter(filter.clone()), NLM_F_CREATE | flags);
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

    /// Removes the filters, if there are any. The qdisc stays, since others may have come to use it.
    pub fn remove(interface: u32) {
        for hook in [INGRESS, EGRESS] {
            request(DelTrafficFilter(filter(interface, hook)), 0).ok();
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

/// A message that names our filter on `hook`.
fn filter(interface: u32, hook: TcHandle) -> TcMessage {
    let mut filter = TcMessage::with_index(interface as i32);
    (filter.header.handle, filter.header.parent) = (HANDLE.into(), hook);
    filter.header.info = PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    filter.attributes.push(TcAttribute::Kind(TcFilterBpf::KIND.into()));
    filter
}

fn request(message: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
    Netlink::route()?.ask(&message, flags | NLM_F_ACK).map(drop)
}
