//! The ports that NAT forwards. nftables' rules, iptables-nft's among them, show them before any
//! traffic. Connections show the rest, such as those of iptables-legacy and of kube-proxy's chains.

use std::{collections::BTreeSet, net::IpAddr};

use netlink_packet_core::NlasIterator;

use crate::host::{
    netlink::{Netlink, find, read},
    sockets::{self, conntrack},
};

const GET_RULES: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETRULE) as u16;
/// The length of an `nfgenmsg`.
const HEADER: usize = 4;
const GET_CHAINS: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETCHAIN) as u16;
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

/// Those that can be seen; without root, none can.
pub fn forwards(is_own: impl Fn(IpAddr) -> bool) -> BTreeSet<Forward> {
    let mut forwards = BTreeSet::new();
    if !conntrack::is_loaded() {
        return forwards;
    }
    let dump = |kind, visit: &mut dyn FnMut(&[u8])| {
        Netlink::netfilter().and_then(|netlink| netlink.dump(kind, &[0; HEADER], visit)).ok()
    };
    let mut outbound = Vec::new();
    dump(GET_CHAINS, &mut |chain| {
        outbound.extend(is_outbound(chain).then(|| chain_of(chain, CHAIN_NAME)))
    });
    dump(GET_RULES, &mut |rule| {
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

/// Whether only the host's own packets meet it.
fn is_outbound(chain: &[u8]) -> bool {
    let hook = chain.get(HEADER..).and_then(|attributes| find(attributes, &CHAIN_HOOK));
    hook == Some(&libc::NF_INET_LOCAL_OUT.to_be_bytes())
}

/// Its family, table and name.
fn chain_of(message: &[u8], name: u16) -> [Option<Vec<u8>>; 3] {
    let text = |kind| find(message.get(HEADER..)?, &[kind]);
    [message.get(..1), text(TABLE), text(name)].map(|part| part.map(<[u8]>::to_vec))
}

/// What the expressions of one rule have said so far.
#[derive(Default)]
struct Rule<'a> {
    /// What the next comparison is about.
    loaded: Option<Loaded>,
    protocol: Option<u8>,
    port: Option<u16>,
    /// Each register's constant.
    constants: Vec<(u32, &'a [u8])>,
}

#[derive(Clone, Copy)]
enum Loaded {
    Protocol,
    Port,
}

fn of_rule(message: &[u8]) -> Option<Forward> {
    let mut rule = Rule::default();
    let mut expressions = NlasIterator::new(find(message.get(HEADER..)?, &[EXPRESSIONS])?).ok()?;
    let (target, inner) = expressions.find_map(|expression| {
        let (name, data) = (find(expression.value(), &[1])?, find(expression.value(), &[2])?);
        rule.follow(name.strip_suffix(b"\0")?, data)
    })?;
    let is_tcp = rule.protocol.is_none_or(|protocol| i32::from(protocol) == libc::IPPROTO_TCP);
    let outer = rule.port?;
    Some(Forward { outer, inner: inner.filter(|&port| port != 0).unwrap_or(outer), target, is_tcp })
}

impl<'a> Rule<'a> {
    /// Returns the new address and port, if this is the expression that translates. The numbers are
    /// those of each expression's attributes in `nf_tables.h`.
    fn follow(&mut self, name: &[u8], data: &'a [u8]) -> Option<(Option<IpAddr>, Option<u16>)> {
        let number = |kind| read(find(data, &[kind])?, 0).map(u32::from_be);
        let port = |bytes| read(bytes, 0).map(u16::from_be);
        let constant = |kind| {
            let register = number(kind)?;
            self.constants.iter().rfind(|(own, _)| *own == register).map(|&(_, value)| value)
        };
        let loaded = self.loaded;
        match name {
            b"nat" if number(1)? == libc::NFT_NAT_DNAT as u32 => {
                return Some((
                    constant(3).and_then(sockets::parse_address),
                    constant(5).and_then(port),
                ));
            }
            b"redir" => return Some((None, constant(1).and_then(port))),
            b"target" => {
                return of_iptables_target(find(data, &[1])?, number(2)?, find(data, &[3])?);
            }
            b"immediate" => self.constants.push((number(1)?, find(data, &[2, 1])?)),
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
                Loaded::Protocol => self.protocol = read(find(data, &[3, 1])?, 0),
                Loaded::Port => self.port = port(find(data, &[3, 1])?),
            },
            // Both start with a range of source ports, and one of destination ports.
            b"match" if [&b"tcp\0"[..], b"udp\0"].contains(&find(data, &[1])?) => {
                let [_, _, first, last] = read::<[u16; 4]>(find(data, &[3])?, 0)?;
                self.port = (first == last).then_some(first);
            }
            _ => self.loaded = None,
        }
        None
    }
}

/// From revision 1 on, `info` is an `nf_nat_range`: flags, two addresses and two ports.
fn of_iptables_target(
    name: &[u8],
    revision: u32,
    info: &[u8],
) -> Option<(Option<IpAddr>, Option<u16>)> {
    const SHORT_FORM: usize = 24;
    let is_short = revision == 0 && info.len() <= SHORT_FORM;
    let (address, port) = if is_short { (info.get(8..12)?, 16) } else { (info.get(4..20)?, 36) };
    let is_ipv4 = address.iter().skip(4).all(|&byte| byte == 0);
    let address = sockets::parse_address(if is_ipv4 { &address[..4] } else { address });
    let port = read(info, port).map(u16::from_be);
    match name {
        b"DNAT\0" => Some((address.filter(|address| !address.is_unspecified()), port)),
        b"REDIRECT\0" => Some((None, port)),
        _ => None,
    }
}
