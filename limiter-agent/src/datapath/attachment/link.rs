//! The programs on one interface.

use std::{io, os::fd::AsFd};

use anyhow::{Context, Result, bail};
use aya_obj::generated::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE};

use crate::{
    datapath::{
        generation::Generation, hook::Hook, object::Program, pin::PinnedLink, sys,
        transaction::Transaction,
    },
    interfaces::{Framing, Interface},
    policy::Mode,
};

/// How to attach.
#[derive(Clone, Copy)]
pub struct Placement {
    pub mode: Mode,
    /// Gives a clause with the cause and the remedy, when an interface refuses a mode.
    pub explain: fn(&Interface, Mode, &io::Error) -> String,
}

#[derive(Clone)]
pub struct Link {
    pub interface: Interface,
    /// Never [`Mode::Auto`].
    pub mode: Mode,
    main: Hook,
    /// While some rule counts requests.
    http: Option<Hook>,
}

pub fn main_program(generation: &Generation, mode: Mode, framing: Framing) -> Result<Program> {
    generation.programs.get(match (mode, framing) {
        (Mode::Tc, Framing::Ethernet) => "limiter_tc",
        (Mode::Tc, Framing::Ip) => "limiter_tc_ip",
        (Mode::Generic, Framing::Ethernet) => "limiter_skb",
        (_, Framing::Ip) => "limiter_skb_ip",
        (_, Framing::Ethernet) => "limiter_xdp",
    })
}

/// `None` if no rule counts requests.
pub fn http_program(generation: &Generation, framing: Framing) -> Result<Option<Program>> {
    let name = if framing == Framing::Ip { "limiter_http_ip" } else { "limiter_http" };
    generation.policy.counts_requests().then(|| generation.programs.get(name)).transpose()
}

impl Link {
    /// In auto mode it takes the first that works, and logs why the others did not.
    pub(super) fn attach(
        generation: &Generation,
        interface: &Interface,
        Placement { mode: wanted, explain }: Placement,
    ) -> Result<Self> {
        let (name, mut modes) = (&interface.name, wanted.candidates().to_vec());
        let usual = modes[0];
        modes.sort_by_key(|&mode| {
            generation.policy.answers() && interface.loses_replies(mode).is_some()
        });
        if modes[0] != usual {
            log::info!("{name}: {usual} mode comes last, because its replies can be lost");
        }
        let mut reasons = Vec::new();
        for mode in modes {
            match create(main_program(generation, mode, interface.framing)?, interface, mode) {
                Ok(main) => {
                    if !reasons.is_empty() {
                        log::info!("{name}: using {mode} mode, because {}", reasons.join("; and "));
                    }
                    let link = Self { interface: interface.clone(), mode, main, http: None };
                    return link.prepare(generation);
                }
                Err(error) => reasons.push(explain(interface, mode, &error)),
            }
            reasons.dedup();
        }
        bail!("cannot attach to {name}: {}", reasons.join("; and "))
    }

    pub(super) fn adopt(interface: &Interface, pinned: PinnedLink) -> Self {
        let PinnedLink { mode, main, http, .. } = pinned;
        Self { interface: interface.clone(), mode, main, http }
    }

    pub(super) fn as_pinned(&self) -> PinnedLink {
        let Self { interface, mode, main, http } = self.clone();
        PinnedLink { interface: interface.name, mode, main, http }
    }

    /// Whether a swap could be undone.
    pub(super) fn can_be_put_back(&self) -> bool {
        [&self.main].into_iter().chain(&self.http).all(|hook| hook.program.is_some())
    }

    /// False once the interface has gone or has another name, or someone has detached a link.
    pub fn is_attached(&self) -> bool {
        let is_on_it = |hook: &Hook| hook.interface().ok().flatten() == Some(self.interface.index);
        is_on_it(&self.main)
            && self.http.iter().all(is_on_it)
            && self.interface.still_has_its_name()
    }

    /// What this becomes under `generation`, whose programs the kernel verifies now. If it needs an
    /// HTTP program and has none, that is attached at once, until the result is dropped.
    pub(super) fn prepare(&self, generation: &Generation) -> Result<Self> {
        let Interface { name, index, framing } = &self.interface;
        let main = self.main.with(main_program(generation, self.mode, *framing)?);
        let http = match (http_program(generation, *framing)?, &self.http) {
            (None, _) => None,
            (Some(program), Some(hook)) if hook.interface()?.is_some() => Some(hook.with(program)),
            (Some(_), _) if self.main.interface()?.is_none() => None,
            (Some(program), _) => {
                let after = (self.mode == Mode::Tc).then(|| self.main.link.as_fd());
                let link = sys::create_tcx_link(program.as_fd(), *index, after).with_context(|| {
                    format!("cannot attach the HTTP program to {name}; unit = \"requests\" needs Linux 6.6 or later")
                })?;
                Some(Hook::new(link, program))
            }
        };
        Ok(Self { interface: self.interface.clone(), mode: self.mode, main, http })
    }

    /// `next` is from [`Link::prepare`]. The HTTP program comes first, as the main one leaves rules to it.
    pub(super) fn swap(&self, next: &Self, transaction: &mut Transaction) -> Result<()> {
        let name = &self.interface.name;
        if let Some((http, next)) = self.http.as_ref().zip(next.http.as_ref())
            && http.is_same_link(next)
        {
            http.swap(next, transaction)
                .with_context(|| format!("cannot swap the HTTP program on {name}"))?;
        }
        self.main
            .swap(&next.main, transaction)
            .with_context(|| format!("cannot swap the program on {name}"))
    }

    /// Detaches the HTTP program, if `next` has no use for it.
    pub(super) fn release(&self, next: &Self) -> io::Result<()> {
        self.http.iter().filter(|_| next.http.is_none()).try_for_each(Hook::detach)
    }
}

fn create(program: Program, interface: &Interface, mode: Mode) -> io::Result<Hook> {
    let (descriptor, interface) = (program.as_fd(), interface.index);
    let link = match mode {
        Mode::Tc => sys::create_tcx_link(descriptor, interface, None),
        Mode::Generic => sys::create_xdp_link(descriptor, interface, XDP_FLAGS_SKB_MODE),
        _ => sys::create_xdp_link(descriptor, interface, XDP_FLAGS_DRV_MODE),
    };
    Ok(Hook::new(link?, program))
}
