//! One BPF link, and the program in it.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};

use super::{object::Program, sys, transaction::Transaction};

/// The TC programs that an interface has beside its main one, in the order in which they are attached.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Extra {
    /// While some rule counts requests.
    Http,
    /// These two while there may be spliced connections.
    Outbound,
    Inbound,
}

pub type Extras = BTreeMap<Extra, Hook>;

impl Extra {
    pub const ALL: [Self; 3] = [Self::Http, Self::Outbound, Self::Inbound];

    /// In the program's name, and in the pin.
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Outbound => "out",
            Self::Inbound => "in",
        }
    }
}

/// Unless it is pinned, the kernel detaches the program when the last clone goes, even after SIGKILL.
#[derive(Clone)]
pub struct Hook {
    pub link: Arc<OwnedFd>,
    /// `None` if it is an earlier agent's, and the pin does not hold it.
    pub program: Option<Program>,
}

impl Hook {
    pub fn new(link: OwnedFd, program: Program) -> Self {
        Self { link: link.into(), program: Some(program) }
    }

    /// A link that an earlier agent pinned, with the program that is `pinned` beside it. The first release
    /// pinned no programs, and after a crash the pinned program may not be the one in the link.
    pub fn inherit(link: Arc<OwnedFd>, pinned: Option<OwnedFd>) -> Self {
        let in_link = sys::link_info(link.as_fd()).ok().map(|info| info.program_id);
        let is_in_link = |program: &OwnedFd| {
            sys::program_info(program.as_fd()).is_ok_and(|info| Some(info.id) == in_link)
        };
        Self { link, program: pinned.filter(is_in_link).map(Arc::new) }
    }

    /// The index of its interface. `None` once that has gone, or someone has detached the link.
    pub fn interface(&self) -> io::Result<Option<u32>> {
        Ok(Some(sys::link_info(self.link.as_fd())?.interface).filter(|&index| index != 0))
    }

    /// What this becomes after [`Hook::swap`].
    pub fn with(&self, program: Program) -> Self {
        Self { link: self.link.clone(), program: Some(program) }
    }

    pub fn is_same_link(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.link, &other.link)
    }

    /// Replaces the program with that of `next`, atomically: each packet meets one or the other.
    pub fn swap(&self, next: &Self, transaction: &mut Transaction) -> Result<()> {
        next.install()?;
        let before = self.clone();
        transaction.on_failure(move || before.install());
        Ok(())
    }

    fn install(&self) -> Result<()> {
        let program = self.program.as_ref().context(
            "the pin does not hold the earlier agent's program. Each interface is still limited, by the \
             old rules or the new; fix the cause and start again",
        )?;
        match sys::update_link(self.link.as_fd(), program.as_fd()) {
            // A link whose interface has gone has nothing to swap.
            Err(_) if matches!(self.interface(), Ok(None)) => Ok(()),
            updated => Ok(updated?),
        }
    }

    /// Detaches the program, even though other descriptors or a pin hold the link open.
    pub fn detach(&self) -> io::Result<()> {
        sys::detach_link(self.link.as_fd())
    }
}
