//! What one rule says about a packet, and what becomes of the packet in the end.

use bytemuck::{Pod, Zeroable};
use limiter_common::{rule::Action as RuleAction, time::Span};

use crate::{raw::global::number_argument, shared::policy::RuleRef};

/// What one rule says about a packet.
///
/// A global function can return only one word, so this is a [`Span`] with a tag in its top two bits.
#[derive(Clone, Copy, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ruling(u64);
number_argument!(Ruling);

impl Ruling {
    const TAG_SHIFT: u32 = 62;
    const DELAY: u64 = 2;
    const REFUSAL: u64 = 3;

    pub const PASS: Self = Self(0);
    /// The packet passes, and its connection now counts towards the rule's `max_open`.
    pub const PASS_WITH_SLOT: Self = Self(1 << Self::TAG_SHIFT);
    /// A refusal that says nothing about the key's next packet.
    pub const REFUSE_ONCE: Self = Self(Self::REFUSAL << Self::TAG_SHIFT);

    /// The packet is admitted, but must wait.
    #[inline(always)]
    pub fn delay(wait: Span) -> Self {
        Self::tagged(Self::DELAY, wait)
    }

    /// A refusal that holds for the key's like packets during `span`, and so may be cached.
    #[inline(always)]
    pub fn refuse_for(span: Span) -> Self {
        Self::tagged(Self::REFUSAL, span)
    }

    #[inline(always)]
    fn tagged(tag: u64, span: Span) -> Self {
        const { assert!(Span::MAX.0 >> Self::TAG_SHIFT == 0) };
        Self(tag << Self::TAG_SHIFT | span.min(Span::MAX).0)
    }

    #[inline(always)]
    pub fn is_delay(self) -> bool {
        self.0 >> Self::TAG_SHIFT == Self::DELAY
    }

    #[inline(always)]
    pub fn is_refusal(self) -> bool {
        self.0 >> Self::TAG_SHIFT == Self::REFUSAL
    }

    /// How long the packet must wait, or how long the refusal holds.
    #[inline(always)]
    pub fn span(self) -> Span {
        Span(self.0 & ((1 << Self::TAG_SHIFT) - 1))
    }
}

/// What becomes of a packet.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Verdict {
    Pass,
    /// The agent has a copy, which it releases when it is due. The original is dropped.
    Held,
    /// Its source is denied or banned.
    Listed,
    Drop,
    /// This rule has refused it, and the sender is still to be told.
    Reject(RuleRef),
    /// The frame has been rewritten into a reply, which goes back to the sender.
    Reply,
}

impl Verdict {
    #[inline(always)]
    pub fn refused_by(rule: RuleRef) -> Self {
        if rule.action == RuleAction::Drop { Self::Drop } else { Self::Reject(rule) }
    }

    #[inline(always)]
    pub fn action(self) -> Action {
        match self {
            Self::Pass => Action::Pass,
            Self::Held | Self::Listed | Self::Drop | Self::Reject(_) => Action::Drop,
            Self::Reply => Action::Bounce,
        }
    }
}

/// What a hook can do with a frame.
pub enum Action {
    Pass,
    Drop,
    /// Send it out of the interface that it came in by.
    Bounce,
}
