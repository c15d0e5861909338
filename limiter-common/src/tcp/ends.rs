//! What tells one connection from another.

use bytemuck::{Pod, Zeroable};

use crate::state::{Address, Family};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Ends {
    pub client: Address,
    pub server: Address,
    pub family: Family,
    /// The client's and then the server's, as on the wire.
    pub ports: u32,
}

impl Ends {
    /// For ends that were read from one of the server's packets.
    #[inline(always)]
    pub fn reversed(self) -> Self {
        Self { client: self.server, server: self.client, ports: self.ports.rotate_left(16), ..self }
    }
}
