//! What is kept of a connection whose handshake we answered.
//!
//! The client numbers the server's bytes from the cookie, and the server from a number of its own, so
//! every packet is shifted on its way. All numbers here are as the client knows them.

use bytemuck::{Pod, Zeroable, cast};

use super::cookie::Handshake;

/// How often a handshake may send its SYN to a server that has not answered, for one charge.
pub const MOST_SYNS: u64 = 16;

/// How many refused handshakes can wait for another try, or for their reset.
pub const MOST_REFUSED: u32 = 1 << 16;

/// Set in [`Splice::client_fin`] beside the number, which could be zero.
pub const SEEN: u64 = 1 << 32;

/// A word that the kernel shares, or the agent's copy of one.
pub trait Load {
    fn load(&self) -> u64;

    /// Like `load`, and no other read is moved across it.
    #[inline(always)]
    fn load_in_order(&self) -> u64 {
        self.load()
    }
}

impl Load for u64 {
    fn load(&self) -> u64 {
        *self
    }
}

/// How a packet changes between the client's view and the server's.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Shift {
    /// The server's numbers less the client's.
    pub sequence: u32,
    /// The scale of the server's windows, and the one in which the client reads them.
    pub server_scale: u8,
    pub shown_scale: u8,
    /// The scale of the client's windows, if the server knows of none.
    pub unknown_scale: u8,
    /// Zero, like all the rest, until the server has answered.
    pub is_open: u8,
}

/// `window` in the scale `to`, rounded down (RFC 7323, section 2.3).
#[inline(always)]
pub fn rescale(window: u16, from: u8, to: u8) -> u16 {
    (u32::from(window) << (from % 16) >> (to % 16)).min(u16::MAX.into()) as u16
}

/// Whether `number` is from `first` to `last`, in numbers that wrap (RFC 9293, section 3.4).
#[inline(always)]
pub fn is_between(first: u32, number: u32, last: u32) -> bool {
    number.wrapping_sub(first) <= last.wrapping_sub(first)
}

/// Where the client's packets come from, for those that the agent sends in its name or to it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Route {
    /// Zero until a SYN has gone to the server.
    pub interface: u32,
    /// The VLAN tag that the kernel had taken out of `link`, or zeros.
    pub tag: [u8; 4],
    pub link: [u8; 32],
    pub link_length: u32,
    /// As in the client's handshake.
    pub window: u16,
    /// The server's MSS, if the cookie may have promised the client more. Otherwise zero.
    pub smaller_segment_size: u16,
}

/// Follows a frame that the agent has made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Injection {
    pub interface: u32,
    /// One if it is to arrive there, and zero if it is to leave.
    pub is_inbound: u32,
}

/// It is pinned, so its layout is a stored format.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Splice<Word> {
    /// The [`Moment`](crate::time::Moment) of the server's last packet. While a handshake is pending,
    /// the one from which its SYN may go.
    pub heard: Word,
    pub shift: Word,
    /// The [`Handshake`] that the server has answered. With no `shift`, one that passed by chance.
    pub opened: Word,
    /// One that it has yet to. Ports are used again, so only its answer replaces the above.
    pub pending: Word,
    pub syns_sent: Word,
    /// For each end, the number after the last that it sent, and the last that it acknowledged.
    pub server_next: Word,
    pub server_acknowledged: Word,
    pub client_next: Word,
    pub client_acknowledged: Word,
    /// These are one or zero. A reset is forgotten when the server sends anything else.
    pub has_server_finished: Word,
    pub has_server_reset: Word,
    pub has_client_reset: Word,
    /// The number after the client's FIN, and [`SEEN`].
    pub client_fin: Word,
    /// A [`Route`].
    pub route: [Word; 6],
}

crate::assert_size!(Splice<u64> = 152, Route = 48);

impl Splice<u64> {
    pub fn route(&self) -> Route {
        cast(self.route)
    }
}

impl<Word: Load> Splice<Word> {
    #[inline(always)]
    pub fn shift(&self) -> Option<Shift> {
        Some(cast::<_, Shift>(self.shift.load())).filter(|shift| shift.is_open != 0)
    }

    #[inline(always)]
    pub fn opened(&self) -> Handshake {
        cast(self.opened.load())
    }

    #[inline(always)]
    pub fn pending(&self) -> Option<Handshake> {
        Some(self.pending.load_in_order()).filter(|&word| word != 0).map(cast)
    }

    /// Whether neither end has sent data since the server's SYN-ACK.
    pub fn is_unused(&self) -> bool {
        let Handshake { client, cookie } = self.opened();
        self.client_next.load() as u32 == client.wrapping_add(1)
            && self.server_next.load() as u32 == cookie.wrapping_add(1)
    }

    /// By the server's own word, since anyone could forge the client's FIN or reset.
    #[inline(always)]
    pub fn is_over(&self) -> bool {
        self.has_server_reset.load() != 0
            || (self.has_server_finished.load() != 0
                && self.client_acknowledged.load() == self.server_next.load()
                && self.client_fin.load() == self.server_acknowledged.load() | SEEN)
    }

    /// Whether a segment with this acknowledgement is of a connection that has been charged already.
    #[inline(always)]
    pub fn expects(&self, acknowledgement: u32) -> bool {
        let cookie = acknowledgement.wrapping_sub(1);
        let (first, last) =
            (self.client_acknowledged.load() as u32, self.server_next.load() as u32);
        self.pending().is_some_and(|pending| pending.cookie == cookie)
            || (self.shift().is_none() && self.opened().cookie == cookie)
            || (self.shift().is_some()
                && (self.opened().cookie == cookie || is_between(first, acknowledgement, last))
                && !self.is_over())
    }
}
