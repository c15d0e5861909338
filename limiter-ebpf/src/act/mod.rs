//! Carrying out a fate that takes more than passing or dropping.

pub mod checksum;
mod draft;
pub mod hold;
pub mod reject;
pub mod segment;
pub mod ticket;

use limiter_common::counters::{PerCpu, Verdict};

pub use self::draft::Draft;
use crate::{
    count,
    judge::Fate,
    parse::Packet,
    raw::{policy::settings, rewrite::Rewrite},
};

/// What the hook is left to do with the frame.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Deed {
    Pass,
    Drop,
    /// It is a reply now: send it back.
    Bounce,
}

/// A global function cannot be generic, so each kind of frame has its own copy of these.
pub trait Actor: Rewrite {
    /// [`hold::hold`].
    fn hold(self, packet: &Packet, cpu: &mut PerCpu, in_stack: bool) -> bool;

    /// [`reject::reject`].
    fn reject(self, packet: &Packet, cpu: &mut PerCpu) -> bool;
}

/// `in_stack` is whether this hook will see the frame again if it is held.
#[inline(always)]
pub fn carry_out(
    fate: Fate,
    frame: impl Actor,
    in_stack: bool,
    packet: &Packet,
    cpu: &mut PerCpu,
) -> Deed {
    if hold::is_due_later(cpu) {
        let taken = fate == Fate::PASS && frame.hold(packet, cpu, in_stack);
        cpu.hold_until.0 = 0;
        if taken {
            return Deed::Drop;
        }
    }
    if settings().answers
        && let Some(slot) = fate.answering_rule()
    {
        let answered = frame.reject(packet, cpu);
        count::answer(
            cpu,
            slot,
            if answered { Verdict::Rejected } else { Verdict::Dropped },
            packet,
        );
        return if answered { Deed::Bounce } else { Deed::Drop };
    }
    if fate == Fate::PASS { Deed::Pass } else { Deed::Drop }
}
