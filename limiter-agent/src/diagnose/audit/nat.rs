//! The ports that NAT forwards. nftables' rules, iptables-nft's among them, show them before any
//! traffic. Connections show the rest, such as those of iptables-legacy and of kube-proxy's chains.
//!
//! The netfilter crate models none of the expressions `nat`, `redir`, `match` and `target`. So this module
//! reads rules by the attribute numbers in `nf_tables.h`.

use std::{collections::BTreeSet, net::IpAddr};

use netlink_packet_core::{parse_ip, parse_u32_be};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily,
    nftables::{ChainMessage, NfTablesMessage, RuleMessage},
};

use crate::host::{
    netlink::{Netlink, attributes, find},
    sockets::conntrack,
};

/// The length of an `nfgenmsg`.
const HEADER: usize = 4;
const TABLE: u16 = 1;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: [u16; 2] = [4, 1];
const RULE_CHAIN: u16 = 2;
const EXPRESSIONS: u16 = 4;
/// A longer table takes too long to read.
const MOST_FLOWS: u64 = 20_000;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Forward {
    /// As clients send it.
    pub outer: u16,
    pub inner: u16,
    /// `None` is this host.
    pub target: Option<IpAddr>,
    pub is_tcp: bool,
}

/// The forwarded ports that can be seen. Without root, none can.
pub fn forwards(is_own: impl Fn(IpAddr) -> bool) -> BTreeSet<Forward> {
    let mut forwards = BTreeSet::new();
    if !conntrack::is_loaded() {
        return forwards;
    }
    let dump = |request: NfTablesMessage, visit: &mut dyn FnMut(&[u8])| {
        let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0);
        let request = NetfilterMessage::new(header, request);
        Netlink::netfilter().and_then(|netlink| netlink.dump(&request, visit)).ok()
    };
    let mut outbound = Vec::new();
    dump(NfTablesMessage::GetChain(ChainMessage { attributes: Vec::new() }), &mut |chain| {
        outbound.extend(is_outbound(chain).then(|| chain_of(chain, CHAIN_NAME)))
    });
    dump(NfTablesMessage::GetRule(RuleMessage { attributes: Vec::new() }), &mut |rule| {
        forwards.extend(of_rule(rule).filter(|_| !outbound.contains(&chain_of(rule, RULE_CHAIN))))
    });
    if conntrack::flows() <= MOST_FLOWS {
        let add = |conntrack::Flow { ends, translated, is_answered }| {
            let (outer, inner) = (ends.server(), translated.server());
            if is_answered && outer != inner && is_own(outer.ip()) && !is_own(ends.client().ip()) {
                let target = Some(inner.ip()).filter(|&target| !is_own(target));
                forwards.insert(Forward {
                    outer: outer.port(),
                    inner: inner.port(),
                    target,
                    is_tcp: true,
                });
            }
        };
        conntrack::dump(add).ok();
    }
    forwards
}

/// Whether the chain is on the output hook, which only the host's own packets pass.
fn is_outbound(chain: &[u8]) -> bool {
    let hook = chain.get(HEADER..).and_then(|attributes| find(attributes, &CHAIN_HOOK));
    hook == Some(&libc::NF_INET_LOCAL_OUT.to_be_bytes())
}

/// The family, table and name of the chain that a message is about.
fn chain_of(message: &[u8], name: u16) -> [Option<Vec<u8>>; 3] {
    let text = |kind| find(message.get(HEADER..)?, &[kind]);
    [message.get(..1), text(TABLE), text(name)].map(|part| part.map(<[u8]>::to_vec))
}

/// What the expressions of one rule have said so far.
#[derive(Default)]
struct Rule {
    /// What the next comparison is about.
    loaded: Option<Loaded>,
    protocol: Option<u8>,
    port: Option<u16>,
    /// Each register's constant.
    constants: Vec<(u32, Vec<u8>)>,
}

#[derive(Clone, Copy)]
enum Loaded {
    Protocol,
    Port,
}

fn of_rule(message: &[u8]) -> Option<Forward> {
    let mut rule = Rule::default();
    let mut expressions = attributes(find(message.get(HEADER..)?, &[EXPRESSIONS])?);
    let (target, inner) = expressions.find_map(|expression| {
        let (name, data) = (find(expression.value(), &[1])?, find(expression.value(), &[2])?);
        rule.follow(name.strip_suffix(b"\0")?, data)
    })?;
    let is_tcp = rule.protocol.is_none_or(|protocol| i32::from(protocol) == libc::IPPROTO_TCP);
    let outer = rule.port?;
    Some(Forward { outer, inner: inner.filter(|&port| port != 0).unwrap_or(outer), target, is_tcp })
}

impl Rule {
    /// Returns the new address and port, if this is the expression that translates. The numbers are
    /// those of each expression's attributes in `nf_tables.h`.
    fn follow(&mut self, name: &[u8], data: &[u8]) -> Option<(Option<IpAddr>, Option<u16>)> {
        let number = |kind| parse_u32_be(find(data, &[kind])?).ok();
        let constant = |kind| {
            let register = number(kind)?;
            self.constants.iter().rfind(|(own, _)| *own == register).map(|(_, value)| &value[..])
        };
        let loaded = self.loaded;
        match name {
            b"nat" if number(1)? == libc::NFT_NAT_DNAT as u32 => {
                return Some((
                    constant(3).and_then(|address| parse_ip(address).ok()),
                    constant(5).and_then(port),
                ));
            }
            b"redir" => return Some((None, constant(1).and_then(port))),
            b"target" => {
                return of_iptables_target(find(data, &[1])?, number(2)?, find(data, &[3])?);
            }
            b"immediate" => self.constants.push((number(1)?, find(data, &[2, 1])?.to_vec())),
            b"meta" => {
                self.loaded =
                    (number(2)? == libc::NFT_META_L4PROTO as u32).then_some(Loaded::Protocol);
            }
            // The base, the offset and the length.
            b"payload" => {
                self.loaded = match [2, 3, 4].map(number) {
                    [Some(2), Some(2), Some(2)] => Some(Loaded::Port),
                    [Some(1), Some(9), Some(1)] => Some(Loaded::Protocol),
                    _ => None,
                }
            }
            b"cmp" if number(2)? == libc::NFT_CMP_EQ as u32 => match loaded? {
                Loaded::Protocol => self.protocol = find(data, &[3, 1])?.first().copied(),
                Loaded::Port => self.port = port(find(data, &[3, 1])?),
            },
            // Both start with a range of source ports, and one of destination ports.
            b"match" if [&b"tcp\0"[..], b"udp\0"].contains(&find(data, &[1])?) => {
                let ranges = find(data, &[3])?.get(..8)?;
                let [_, _, first, last]: [u16; 4] = bytemuck::pod_read_unaligned(ranges);
                self.port = (first == last).then_some(first);
            }
            _ => self.loaded = None,
        }
        None
    }
}

/// The port at the start of `bytes`, in network byte order.
fn port(bytes: &[u8]) -> Option<u16> {
    bytes.first_chunk().copied().map(u16::from_be_bytes)
}

/// From revision 1 on, `info` is an `nf_nat_range`: flags, two addresses and two ports.
fn of_iptables_target(
    name: &[u8],
    revision: u32,
    info: &[u8],
) -> Option<(Option<IpAddr>, Option<u16>)> {
    const SHORT_FORM: usize = 24;
    let is_short = revision == 0 && info.len() <= SHORT_FORM;
    let (address, port_at) = if is_short { (info.get(8..12)?, 16) } else { (info.get(4..20)?, 36) };
    let is_ipv4 = address.iter().skip(4).all(|&byte| byte == 0);
    let address = parse_ip(if is_ipv4 { &address[..4] } else { address }).ok();
    let port = info.get(port_at..).and_then(port);
    match name {
        b"DNAT\0" => Some((address.filter(|address| !address.is_unspecified()), port)),
        b"REDIRECT\0" => Some((None, port)),
        _ => None,
    }
}
