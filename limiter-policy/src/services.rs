//! What a ban covers, if it does not cover every IP packet.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::rule::{
    ports::Ports,
    protocols::{Protocol, Protocols},
};

/// The fields' names are those of `--json`, so they are promises.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Services {
    pub ports: Ports,
    /// `None` is TCP and UDP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    proto: Option<Protocols>,
}

impl Services {
    pub fn new(ports: Ports, protocols: Protocols) -> Self {
        Self { ports, proto: Some(protocols).filter(|&it| it != Protocols::default()) }
    }

    pub fn protocols(&self) -> Protocols {
        self.proto.unwrap_or_default()
    }

    /// `None` if it has both TCP and UDP.
    pub fn proto(&self) -> Option<Protocols> {
        self.proto
    }

    pub fn has_tcp_port(&self, port: u16) -> bool {
        self.protocols().contains(Protocol::Tcp) && self.ports.contains(port)
    }
}

/// `ports 80 and 443`, or `port 22 over TCP`.
impl Display for Services {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.ports)?;
        self.proto.iter().try_for_each(|protocols| write!(out, " over {protocols}"))
    }
}
