//! One entry: an address, a prefix or a range.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};

use crate::{text::quoted, values::Parsed};

pub const DASHES: [char; 2] = ['-', '–'];

#[derive(Clone, Copy)]
pub enum ListItem {
    /// With its host bits.
    Prefix(IpNet),
    /// Of one family, and in order.
    Range(IpAddr, IpAddr),
}

/// An address or a prefix. Host bits are cleared.
pub fn parse_prefix(text: &str) -> Parsed<IpNet> {
    as_written(text).map(|prefix| prefix.trunc()).ok_or_else(|| why_not(text))
}

pub fn address(text: &str) -> Option<IpAddr> {
    text.trim().parse().ok().map(|address: IpAddr| address.to_canonical())
}

pub fn as_written(text: &str) -> Option<IpNet> {
    let Some((written, length)) = text.split_once('/') else {
        return address(text).map(IpNet::from);
    };
    let (written, length): (IpAddr, _) = (written.trim().parse().ok()?, length.trim());
    let as_mask = || ipnet::ip_mask_to_prefix(length.parse().ok()?).ok();
    match (length.parse().ok().or_else(as_mask)?, written.to_canonical()) {
        // As servers with one socket for both families log their IPv4 clients.
        (length @ 96.., v4 @ IpAddr::V4(_)) if written.is_ipv6() => IpNet::new(v4, length - 96),
        (length, _) => IpNet::new(written, length),
    }
    .ok()
}

fn why_not(text: &str) -> String {
    match text.split('/').next().and_then(|address| address.trim().parse::<IpAddr>().ok()) {
        Some(address) => {
            let most = IpNet::from(address).max_prefix_len();
            format!("{} needs a length from 0 to {most}", quoted(text))
        }
        None => format!("{} is not an address or a prefix such as 192.0.2.0/24", quoted(text)),
    }
}

impl ListItem {
    pub fn parse(text: &str) -> Parsed<Self> {
        if let Some(prefix) = as_written(text) {
            return Ok(Self::Prefix(prefix));
        }
        match text.split_once(DASHES).map(|(first, last)| (address(first), address(last))) {
            Some((Some(first), Some(last))) => Self::range(first, last),
            Some((Some(_), None)) => Err(format!(
                "{} is not a range, which needs a whole address at each end",
                quoted(text)
            )),
            _ => Err(why_not(text)),
        }
    }

    pub fn range(first: IpAddr, last: IpAddr) -> Parsed<Self> {
        if first.is_ipv4() != last.is_ipv4() {
            Err(format!("the range {first}-{last} mixes IPv4 and IPv6"))
        } else if first > last {
            Err(format!("the range {first}-{last} is backwards"))
        } else {
            Ok(Self::Range(first, last))
        }
    }

    pub fn covers(self, prefix: IpNet) -> bool {
        match self {
            Self::Prefix(own) => own.contains(&prefix),
            Self::Range(first, last) => first <= prefix.network() && prefix.broadcast() <= last,
        }
    }

    /// The prefix, if it is vast and looks like a longer one that has lost a digit.
    pub fn may_be_cut_short(self, ends_file: bool) -> Option<IpNet> {
        let Self::Prefix(prefix) = self else { return None };
        let vast = if prefix.addr().is_ipv4() { 1..8 } else { 1..13 };
        let has_host_bits = prefix != prefix.trunc();
        let is_odd = match prefix.prefix_len() {
            // No length that is cut to 4 or more was valid in IPv4.
            4.. if prefix.addr().is_ipv4() => has_host_bits,
            _ => has_host_bits || ends_file,
        };
        (vast.contains(&prefix.prefix_len()) && is_odd).then_some(prefix)
    }

    pub fn add_to(self, prefixes: &mut Vec<IpNet>) {
        match self {
            Self::Prefix(prefix) => prefixes.push(prefix.trunc()),
            Self::Range(IpAddr::V4(first), IpAddr::V4(last)) => {
                prefixes.extend(Ipv4Subnets::new(first, last, 0).map(IpNet::V4));
            }
            Self::Range(IpAddr::V6(first), IpAddr::V6(last)) => {
                prefixes.extend(Ipv6Subnets::new(first, last, 0).map(IpNet::V6));
            }
            Self::Range(..) => unreachable!("a range is of one family"),
        }
    }
}
