//! The `mirred` actions that take packets from one interface to another.

use netlink_packet_core::NlasIterator;

use crate::host::netlink::{Netlink, find, read};

/// The length of a `tcmsg`.
const HEADER: usize = 20;
const INGRESS: u32 = 0xffff_fff2;
/// Where each kind of filter has its actions, among its options.
const ACTIONS: [(&[u8], u16); 5] =
    [(b"u32\0", 7), (b"matchall\0", 2), (b"flower\0", 3), (b"basic\0", 3), (b"bpf\0", 1)];
const TO_EGRESS: i32 = 1;
const TO_INGRESS: i32 = 3;

#[derive(Clone, Copy)]
pub struct Redirect {
    /// The index of the other interface.
    pub to: u32,
    /// The packets arrive there, and do not leave by it.
    pub arrives: bool,
}

/// Of the packets that arrive on the interface with this index.
pub fn from(netlink: &Netlink, index: u32) -> Vec<Redirect> {
    let mut redirects = Vec::new();
    let question = [0, index, 0, INGRESS, 0];
    let add = |filter: &[u8]| redirects.extend(of_filter(filter).into_iter().flatten());
    netlink.dump(libc::RTM_GETTFILTER, bytemuck::bytes_of(&question), add).ok();
    redirects
}

fn of_filter(message: &[u8]) -> Option<Vec<Redirect>> {
    let attributes = message.get(HEADER..)?;
    let kind = find(attributes, &[libc::TCA_KIND])?;
    let &(_, actions) = ACTIONS.iter().find(|(known, _)| *known == kind)?;
    let actions = NlasIterator::new(find(attributes, &[libc::TCA_OPTIONS, actions])?).ok()?;
    Some(actions.filter_map(|action| of_action(action.value())).collect())
}

fn of_action(action: &[u8]) -> Option<Redirect> {
    find(action, &[1]).filter(|kind| kind == b"mirred\0")?;
    // A `tc_mirred`, which starts with the five words that every action has.
    let parameters = find(action, &[2, 2])?;
    let (way, to) = (read(parameters, 20)?, read(parameters, 24)?);
    [TO_EGRESS, TO_INGRESS].contains(&way).then_some(Redirect { to, arrives: way == TO_INGRESS })
}
