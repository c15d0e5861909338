//! TC programs as `clsact` filters, for kernels before 6.6. Unlike a link, a filter outlives its process.
//!
//! aya attaches only programs that it has loaded itself.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use limiter_policy::text::quoted;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, parse_string, parse_u32};
use netlink_packet_route::{
    RouteNetlinkMessage::{
        self, DelTrafficFilter, GetTrafficFilter, NewQueueDiscipline, NewTrafficFilter,
    },
    tc::{
        TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcHeader, TcMessage,
        TcMessageBuffer, TcOption,
    },
};

use crate::host::netlink::{Netlink, find};

/// The `clsact` qdisc's handle.
const QDISC: TcHandle = TcHandle { minor: 0, ..TcHandle::CLSACT };
/// Unless another filter has this one or a lower one.
const USUAL_PRIORITY: u32 = 17;
/// This never changes, so that any later agent finds the filters.
const HANDLE: u32 = 0x6c6d;
const TCA_BPF_NAME: u16 = 7;

/// One of an interface's two TC hooks.
#[derive(Clone, Copy, Debug, Eq, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    fn parent(self) -> TcHandle {
        let minor =
            if self == Self::Ingress { TcHandle::MIN_INGRESS } else { TcHandle::MIN_EGRESS };
        TcHandle { minor, ..QDISC }
    }
}

/// A filter that is on a hook.
struct Installed {
    priority: u32,
    is_ours: bool,
    description: String,
}

/// In the order in which they run.
fn installed(interface: u32, direction: Direction) -> io::Result<Vec<Installed>> {
    let parse = |message: &[u8]| {
        let (header, rest) =
            (TcHeader::parse(message).ok()?, message.get(size_of::<TcMessageBuffer>()..)?);
        let (kind, priority) =
            (parse_string(find(rest, &[libc::TCA_KIND])?).ok()?, header.info >> 16);
        let name =
            find(rest, &[libc::TCA_OPTIONS, TCA_BPF_NAME]).filter(|_| kind == TcFilterBpf::KIND);
        let name =
            name.and_then(|name| parse_string(name).ok()).map(|name| format!(" {}", quoted(&name)));
        // Each priority starts with a message that has no handle. Packets start in chain 0.
        // The libc crate has it only for glibc.
        const TCA_CHAIN: u16 = 11;
        let chain = find(rest, &[TCA_CHAIN]).and_then(|chain| parse_u32(chain).ok());
        (u32::from(header.handle) != 0 && chain.unwrap_or(0) == 0).then(|| Installed {
            priority,
            is_ours: kind == TcFilterBpf::KIND && u32::from(header.handle) == HANDLE,
            description: format!(
                "the {kind} filter{} with priority {priority}",
                name.unwrap_or_default()
            ),
        })
    };
    let (mut all, mut request) = (Vec::new(), TcMessage::with_index(interface as i32));
    request.header.parent = direction.parent();
    Netlink::route()?.dump(&GetTrafficFilter(request), |message| all.extend(parse(message)))?;
    Ok(all)
}

/// The two filters on one interface. Dropping this removes them, unless `stays` is set.
pub struct Filters {
    interface: u32,
    stays: AtomicBool,
}

impl Filters {
    /// Puts each ahead of the other filters if it can. Filters that replace an earlier agent's are set to stay,
    /// since its spliced connections need them.
    pub fn install(interface: u32, [ingress, egress]: [BorrowedFd; 2]) -> io::Result<Self> {
        // This fails if an `ingress` qdisc is in its place, which would take both filters for its own.
        let mut qdisc = TcMessage::with_index(interface as i32);
        (qdisc.header.handle, qdisc.header.parent) = (QDISC, TcHandle::CLSACT);
        qdisc.attributes.push(TcAttribute::Kind("clsact".into()));
        request(NewQueueDiscipline(qdisc), NLM_F_CREATE)?;
        let filters = Self { interface, stays: false.into() };
        for (direction, program) in [(Direction::Egress, egress), (Direction::Ingress, ingress)] {
            let options = [
                TcFilterBpfOption::ProgFd(program.as_raw_fd() as u32),
                TcFilterBpfOption::ProgName("limiter".into()),
                TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
            ];
            let add = |priority| {
                let mut filter = filter(interface, direction, priority);
                filter
                    .attributes
                    .push(TcAttribute::Options(options.clone().map(TcOption::Bpf).into()));
                request(NewTrafficFilter(filter), NLM_F_CREATE | NLM_F_REPLACE)
            };
            let present = installed(interface, direction)?;
            let own = present.iter().find(|it| it.is_ours).map(|it| it.priority);
            filters.stays.fetch_or(own.is_some(), Relaxed);
            match present.first().filter(|first| !first.is_ours) {
                None => add(own.unwrap_or(USUAL_PRIORITY))?,
                Some(first) => {
                    // A packet that met two of ours would be renumbered twice.
                    own.into_iter().try_for_each(|own| {
                        request(DelTrafficFilter(filter(interface, direction, own)), 0)
                    })?;
                    // 1 is the lowest. BPF filters can share it, and then the newest runs first.
                    let ahead = first.priority.saturating_sub(1).clamp(1, USUAL_PRIORITY);
                    add(ahead).or_else(|_| add(own.unwrap_or(USUAL_PRIORITY)))?;
                }
            }
        }
        Ok(filters)
    }

    /// Describes the first filter on a hook, unless that is ours.
    pub fn rival(interface: u32, direction: Direction) -> io::Result<Option<String>> {
        let first = installed(interface, direction)?.into_iter().next();
        Ok(first.filter(|first| !first.is_ours).map(|first| first.description))
    }

    pub fn set_stays(&self, stays: bool) {
        self.stays.store(stays, Relaxed);
    }

    /// Removes the filters, if there are any. The qdisc stays, since others may have come to use it.
    pub fn remove(interface: u32) {
        for direction in Direction::BOTH {
            for own in installed(interface, direction).iter().flatten().filter(|it| it.is_ours) {
                request(DelTrafficFilter(filter(interface, direction, own.priority)), 0).ok();
            }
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

/// A message that names our filter on a hook.
fn filter(interface: u32, direction: Direction, priority: u32) -> TcMessage {
    let mut filter = TcMessage::with_index(interface as i32);
    (filter.header.handle, filter.header.parent) = (HANDLE.into(), direction.parent());
    filter.header.info = priority << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    filter.attributes.push(TcAttribute::Kind(TcFilterBpf::KIND.into()));
    filter
}

fn request(message: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
    Netlink::route()?.ask(&message, flags | NLM_F_ACK).map(drop)
}
