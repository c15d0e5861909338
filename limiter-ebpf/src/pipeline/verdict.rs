//! What became of a packet, and why.

use bytemuck::{NoUninit, Zeroable};

#[derive(Clone, Copy, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u32)]
pub enum Verdict {
    /// Nothing so far has objected. If nothing does, it passes.
    Undecided = 0,
    NotIp,
    Allowed,
    /// The host needs it, although its source is denied or banned.
    Exempt,
    /// It has waited, and was judged when it first came.
    Released,
    /// The frame has become a reset, for the server of a refused request.
    ServerReset,
    /// The agent has a copy, which it releases when it is due.
    Held,
    /// Its source is denied or banned.
    Listed,
    /// By a rule, or for want of room to hold it.
    Refused,
    /// Its datagram was refused, or its source has too many orphans.
    StrayFragment,
    /// It repeats or follows a request that is held or has been answered.
    Superfluous,
    /// A rule has refused it, and wants the sender told.
    Rejected,
    /// The frame has become a reply.
    Answered,
    /// The frame has become a SYN-ACK with a cookie.
    Challenged,
}

/// What a hook can do with a frame.
pub enum Action {
    Pass,
    Drop,
    /// Send it back the way it came.
    Bounce,
}

impl Verdict {
    #[inline(always)]
    pub fn action(self) -> Action {
        match self {
            Self::Undecided
            | Self::NotIp
            | Self::Allowed
            | Self::Exempt
            | Self::Released
            | Self::ServerReset => Action::Pass,
            Self::Held
            | Self::Listed
            | Self::Refused
            | Self::StrayFragment
            | Self::Superfluous
            | Self::Rejected => Action::Drop,
            Self::Answered | Self::Challenged => Action::Bounce,
        }
    }
}
