//! The connections that `max_open` counts, and where their sockets are.
//!
//! Each key has a list of the connections that it has opened. No packet takes one off it, since a client
//! can send a FIN or a reset that the server ignores. A connection goes when the kernel's socket table
//! no longer has it, which is asked when the list is as long as the cap.
//!
//! The maps are pinned, so the layouts of their keys and values are a stored format.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::{
    state::{Address, Family, Key, RuleId},
    tcp::ends::Ends,
    time::{Moment, Span},
};

pub const MOST_OPEN: u32 = 1024;

/// For how long an admitted SYN counts while no socket shows for it, as none does under the kernel's
/// own SYN cookies.
pub const GRACE: Span = Span::SECOND;

/// Of one server address and port, besides the host itself.
pub const BACKENDS: usize = 8;
pub const MOST_SERVERS: u32 = 8192;
pub const SAMPLE_RING_BYTES: u32 = 16 << 10;

/// A network namespace, by the id that the agent's own has for it.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct NamespaceId(pub i32);

impl NamespaceId {
    pub const OWN: Self = Self(-1);
}

/// Where a connection's socket is, after any DNAT. All zeros while that is not known.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Backend {
    pub address: Address,
    pub namespace: NamespaceId,
    /// Zero stands for the port that is on the wire. NAT changes the client's only to avoid a clash.
    pub port: u16,
    pub client_port: u16,
}

impl Backend {
    #[inline(always)]
    pub fn new(namespace: NamespaceId, address: Address, port: u16) -> Self {
        Self { address, namespace, port, client_port: 0 }
    }

    #[inline(always)]
    pub fn is_known(&self) -> bool {
        self.address.0[0] | self.address.0[1] != 0
    }

    /// The ends that its socket has.
    #[inline(always)]
    pub fn translate(&self, ends: &Ends) -> Ends {
        let port = if self.port == 0 { ends.server_port() } else { self.port };
        let client_port = if self.client_port == 0 { ends.client_port() } else { self.client_port };
        Ends { server: self.address, ports: Ends::ports(client_port, port), ..*ends }
    }
}

/// What a socket table has for some ends. Each says more than the one before.
#[derive(Clone, Copy, Debug, Eq, NoUninit, Ord, PartialEq, PartialOrd, Zeroable)]
#[repr(u32)]
pub enum Found {
    Nothing = 0,
    /// Or what is left in TIME-WAIT. Either shows that the server is here, and the connection is not.
    Listener,
    /// A listener that would make a connection of this ACK, for its SYN cookie.
    Cookie,
    HalfOpen,
    Open,
}

impl Found {
    pub const ALL: [Self; 5] =
        [Self::Nothing, Self::Listener, Self::Cookie, Self::HalfOpen, Self::Open];

    #[inline(always)]
    pub fn is_connection(self) -> bool {
        self >= Self::HalfOpen
    }
}

/// What it means when no socket shows for a connection.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Sight(pub u64);

impl Sight {
    /// Nothing: the server may be elsewhere.
    pub const BLIND: Self = Self(0);
    /// That it has none.
    pub const CLEAR: Self = Self(1);
    /// The same, unless DNAT has taken it to a backend that the agent is about to learn of.
    pub const LEARNING: Self = Self(2);
}

/// An address and port that clients connect to. Port zero stands for all that have no entry of their own.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ServerKey {
    pub address: Address,
    pub family: Family,
    pub port: u32,
}

impl ServerKey {
    #[inline(always)]
    pub fn of(ends: &Ends) -> Self {
        Self { address: ends.server, family: ends.family, port: ends.server_port().into() }
    }
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Server<Word> {
    pub sight: Word,
    /// The known ones come first.
    pub backends: [[Word; 3]; BACKENDS],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ConnectionKey {
    pub ends: Ends,
    pub cap: RuleId,
    pub padding: u32,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Connection<Word> {
    /// A [`Moment`]. It matters only while `backend` is not known.
    pub counts_until: Word,
    /// [`IS_PROMISED`] and [`IS_UNTRACED`].
    pub flags: Word,
    pub backend: [Word; 3],
    /// The ends of the key's next older connection, or [`Ends::NONE`].
    pub next: [Word; 5],
}

/// A cookie of the kernel's has come back, so the connection's socket is on its way.
pub const IS_PROMISED: u64 = 1;
/// The client has finished its handshake with a server that was not in sight yet.
pub const IS_UNTRACED: u64 = 2;

/// A key that has connections.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Holder<Word> {
    /// The length of its list, which may include connections that are over.
    pub count: Word,
    /// A [`Moment`]. Until then its SYNs are refused without a look at the sockets.
    pub full_until: Word,
    /// Where its newest connection arrived. A socket that is bound to a device shows only from there.
    pub interface: Word,
    pub newest: [Word; 5],
}

#[repr(C)]
pub struct Header<Word> {
    pub capacity: Word,
    pub used: Word,
    /// By a hash of the server: the [`Moment`] from which the agent gets another [`Sample`].
    pub next_samples: [Word; 256],
    /// By a hash of the key. Whoever changes a list holds its lock.
    pub locks: [Word; 1024],
}

/// A connection that the agent is to trace to its socket.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub ends: Ends,
    pub taken: Moment,
    pub interface: u32,
    /// One if the client has gone on from its SYN, so that some server must have answered.
    pub is_answered: u32,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Operation(u32);

impl Operation {
    /// Answers with what `backend` has for `ends`.
    pub const PROBE: Self = Self(1);
    /// Counts the connection whatever the cap, if `backend` has it, and a listener on its port.
    pub const ADOPT: Self = Self(2);
    /// Takes what is over out of a stretch of the key's list, after the connection `ends`. It answers
    /// with how many are left there, and the `ends` from which to go on if the first of `numbers` is one.
    pub const SWEEP: Self = Self(3);
    /// The same, and takes them all out.
    pub const FORGET: Self = Self(4);
}

/// The "packet" on which the agent runs the program for these tables. The answer goes in the same place.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Command {
    /// The kernel reads this much as an Ethernet header.
    pub link_header: [u8; 16],
    pub key: Key,
    pub ends: Ends,
    pub backend: Backend,
    pub operation: Operation,
    /// For a probe, a [`Found`]. For an adoption, one unless there was no room.
    pub answer: u32,
    /// For a probe that finds an open connection: the sequence numbers that its socket will receive and
    /// send next.
    pub numbers: [u32; 2],
}

crate::assert_size!(Backend = 24, ServerKey = 24, Server<u64> = 200, Header<u64> = 10_256);
crate::assert_size!(ConnectionKey = 48, Connection<u64> = 80, Holder<u64> = 64);
