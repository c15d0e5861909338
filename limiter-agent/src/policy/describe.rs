//! Rules in words.

use std::fmt::{self, Display};

use super::{Protocol, Rule};
use crate::text::quoted;

impl Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let protocol = match self.protocol {
            Protocol::Tcp => "TCP",
            Protocol::Udp => "UDP",
            Protocol::Both => "TCP and UDP",
        };
        write!(
            formatter,
            "rule {}: each source (IPv4 /{}, IPv6 /{}) may send {} to {} ({protocol}), with a burst of {}; the excess is {}",
            quoted(&self.name),
            self.ipv4_prefix,
            self.ipv6_prefix,
            self.rate.in_words(if self.rate.amount.is_size { "byte" } else { "packet" }),
            self.ports,
            self.meter.capacity(),
            if self.dry_run { "only counted (dry run)" } else { "dropped" }
        )
    }
}
