//! The `mirred` actions that take packets from one interface to another.

use netlink_packet_route::{
    RouteNetlinkMessage::GetTrafficFilter,
    tc::{TcHandle, TcMessage, TcMessageBuffer, TcMirror, TcMirrorActionType},
};

use crate::host::netlink::{Netlink, attributes, find};

/// Which option holds the actions, for each kind of filter. The crate models the actions of neither
/// `basic` nor `bpf`, so this module finds them by number.
const ACTIONS: [(&[u8], u16); 5] =
    [(b"u32\0", 7), (b"matchall\0", 2), (b"flower\0", 3), (b"basic\0", 3), (b"bpf\0", 1)];
const TCA_ACT_KIND: u16 = 1;
const TCA_ACT_OPTIONS: u16 = 2;
const TCA_MIRRED_PARMS: u16 = 2;

#[derive(Clone, Copy)]
pub struct Redirect {
    /// The index of the other interface.
    pub to: u32,
    /// The packets arrive there, and do not leave by it.
    pub arrives: bool,
}

/// The redirects of packets that arrive on the interface with this index.
pub fn from(netlink: &Netlink, index: u32) -> Vec<Redirect> {
    let mut redirects = Vec::new();
    let mut request = TcMessage::with_index(index as i32);
    request.header.parent = TcHandle { minor: TcHandle::MIN_INGRESS, ..TcHandle::CLSACT };
    let add = |filter: &[u8]| redirects.extend(of_filter(filter).into_iter().flatten());
    netlink.dump(&GetTrafficFilter(request), add).ok();
    redirects
}

fn of_filter(message: &[u8]) -> Option<Vec<Redirect>> {
    let rest = message.get(size_of::<TcMessageBuffer>()..)?;
    let kind = find(rest, &[libc::TCA_KIND])?;
    let &(_, actions) = ACTIONS.iter().find(|(known, _)| *known == kind)?;
    let actions = attributes(find(rest, &[libc::TCA_OPTIONS, actions])?);
    Some(actions.filter_map(|action| of_action(action.value())).collect())
}

fn of_action(action: &[u8]) -> Option<Redirect> {
    find(action, &[TCA_ACT_KIND]).filter(|kind| kind == b"mirred\0")?;
    let mirred = TcMirror::parse(find(action, &[TCA_ACT_OPTIONS, TCA_MIRRED_PARMS])?).ok()?;
    match mirred.eaction {
        TcMirrorActionType::EgressRedir => Some(Redirect { to: mirred.ifindex, arrives: false }),
        TcMirrorActionType::IngressRedir => Some(Redirect { to: mirred.ifindex, arrives: true }),
        _ => None,
    }
}
