//! Which rules judge a packet.

use limiter_common::{rule::RuleSet, settings::Kind};

use crate::{
    parse::Packet,
    raw::{
        opaque,
        policy::{rules_for_port, settings},
    },
};

#[inline(always)]
pub fn rules(packet: &Packet) -> RuleSet {
    let by_kind = settings().rules_by_kind[opaque(packet.kind as u64) as usize % Kind::TABLE_LEN];
    if packet.kind.shows_port() { by_kind & rules_for_port(packet.port) } else { by_kind }
}
