//! Keeping our TC programs first on their hooks.
//!
//! A program ahead of ours can end a packet's way through the hook, as network plugins do with `TCX_PASS`.
//! We would then limit nothing, and renumber no spliced connection. An XDP hook has only one program.

use std::{
    fmt::{self, Display},
    io,
    os::fd::AsFd,
};

use anyhow::{Context, Result};
use limiter_policy::Mode;

use super::link::Link;
use crate::{
    datapath::{
        generation::Generation,
        hook::{Extra, Hook},
        sys,
    },
    host::interfaces::{Direction, Filters},
};

/// What runs before one of our programs.
#[derive(Clone, Debug)]
pub struct Rival {
    direction: Direction,
    description: String,
}

impl Display for Rival {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} runs before the limiter at TC {}", self.description, self.direction)
    }
}

impl Link {
    /// Our TCX links in one direction, in the order in which they must run.
    fn tcx_hooks(&mut self, direction: Direction) -> Vec<&mut Hook> {
        let main =
            (self.mode == Mode::Tc && direction == Direction::Ingress).then_some(&mut self.main);
        let is_here =
            |extra: &Extra| (*extra == Extra::Outbound) == (direction == Direction::Egress);
        let extras = self.extras.iter_mut().filter(|(extra, _)| is_here(extra));
        main.into_iter().chain(extras.map(|(_, hook)| hook)).collect()
    }

    /// The ids of its TCX programs in one direction.
    pub fn tcx_programs(&self, direction: Direction) -> io::Result<Vec<u32>> {
        let id = |hook: &mut Hook| Ok(sys::link_info(hook.link.as_fd())?.program_id);
        self.clone().tcx_hooks(direction).into_iter().map(id).collect()
    }

    /// The first program that runs before one of ours, other than those that are `harmless`.
    pub fn rival(&self, mut harmless: impl FnMut(u32) -> bool) -> io::Result<Option<Rival>> {
        for direction in Direction::BOTH {
            let (own, index) = (self.tcx_programs(direction)?, self.interface.index);
            let description = match own.last() {
                Some(last) => {
                    let mut ahead = sys::tcx_programs(index, direction)?
                        .into_iter()
                        .take_while(|id| id != last);
                    ahead.find(|id| !own.contains(id) && !harmless(*id)).map(describe)
                }
                None if self.filters.is_some() => Filters::rival(index, direction)?,
                None => None,
            };
            if let Some(description) = description {
                return Ok(Some(Rival { direction, description }));
            }
        }
        Ok(None)
    }

    /// A link cannot move, so each is replaced. An idle program holds the new place until the old one is given
    /// up. So no packet meets a program twice, and only those of a few microseconds meet none.
    pub(super) fn go_first(&mut self, generation: &Generation) -> Result<()> {
        if let Some(old) = &self.filters {
            let new = self.install_filters(generation)?;
            old.set_stays(true);
            self.filters = Some(new);
            return Ok(());
        }
        let [in_new, in_old] =
            ["limiter_idle_a", "limiter_idle_b"].map(|name| generation.programs.get(name));
        let (in_new, in_old, index) = (in_new?, in_old?, self.interface.index);
        for direction in Direction::BOTH {
            let mut previous: Option<Hook> = None;
            for hook in self.tcx_hooks(direction) {
                let program = hook.program.clone().context("the program is an earlier agent's")?;
                let after = previous.as_ref().map(|previous| previous.link.as_fd());
                let link = sys::create_tcx_link(in_new.as_fd(), index, direction, after)?;
                sys::update_link(hook.link.as_fd(), in_old.as_fd())?;
                if let Err(error) = sys::update_link(link.as_fd(), program.as_fd()) {
                    sys::update_link(hook.link.as_fd(), program.as_fd())?;
                    return Err(error.into());
                }
                std::mem::replace(hook, Hook::new(link, program)).detach()?;
                previous = Some(hook.clone());
            }
        }
        Ok(())
    }
}

/// Reading a program's name takes `CAP_SYS_ADMIN`, which the agent has given up.
fn describe(program: u32) -> String {
    format!("BPF program {program} (see `bpftool prog show id {program}`)")
}
