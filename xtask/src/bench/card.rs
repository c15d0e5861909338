//! Frames as from a network card.
//!
//! A frame that is sent into a veth arrives as an skb. XDP must first convert that, which it need not do behind
//! a card, and netfilter gets its skb for nothing. A frame that XDP has redirected into a veth arrives bare, as
//! a card delivers it. So the frames go through an extra veth first, whose program redirects them.

use anyhow::Result;
use limiter_testbed::xdp::{Attachment, Mode, Program};
use limiter_testbed::{Namespace, wait_until};

pub struct Card {
    /// The interface to send into.
    pub inlet: String,
    _redirect: Attachment,
}

impl Card {
    /// Feeds the veth `iface` of `namespace`, whose peer must have GRO on or an XDP program.
    pub fn feeding(namespace: &Namespace, iface: &str) -> Result<Self> {
        let (inlet, outlet) = (format!("{iface}-in"), format!("{iface}-out"));
        namespace.ip(&format!("link add {inlet} type veth peer name {outlet}"))?;
        for end in [&inlet, &outlet] {
            namespace.ip(&format!("link set {end} addrgenmode none\nlink set {end} up"))?;
        }
        let redirect =
            Program::redirect(namespace, iface)?.attach(namespace, &outlet, Mode::Native)?;
        wait_until("carrier", || {
            Ok(namespace.ip(&format!("link show dev {inlet}"))?.contains("state UP"))
        })?;
        Ok(Self { inlet, _redirect: redirect })
    }
}
