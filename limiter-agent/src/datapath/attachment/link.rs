//! The programs on one interface.

use std::{io, os::fd::AsFd, sync::Arc};

use anyhow::{Context, Result, bail};
use aya_obj::generated::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE};
use limiter_policy::Mode;

use crate::{
    datapath::{
        generation::Generation,
        hook::{Extra, Extras, Hook},
        object::Program,
        pin::PinnedLink,
        sys,
        transaction::Transaction,
    },
    host::{
        descriptors,
        interfaces::{
            Direction::{Egress, Ingress},
            Filters, Framing, Interface,
        },
        kernel::has_tcx,
    },
};

/// How to attach.
#[derive(Clone, Copy)]
pub struct Placement {
    pub mode: Mode,
    /// Gives a clause with the cause and the remedy, when an interface refuses a mode. It takes the
    /// wanted one, and that one.
    pub explain: fn(&Interface, [Mode; 2], &io::Error) -> String,
}

#[derive(Clone)]
pub struct Link {
    pub interface: Interface,
    /// Never [`Mode::Auto`].
    pub mode: Mode,
    pub(super) main: Hook,
    pub(super) extras: Extras,
    /// In place of the extras that splice, before Linux 6.6.
    pub(super) filters: Option<Arc<Filters>>,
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

/// `None` if the generation has no use for it.
pub fn extra_program(
    generation: &Generation,
    extra: Extra,
    framing: Framing,
) -> Result<Option<Program>> {
    let is_needed = match extra {
        Extra::Http => generation.policy.counts_requests(),
        Extra::Outbound | Extra::Inbound => generation.splices.is_some(),
    };
    let name =
        format!("limiter_{}{}", extra.name(), if framing == Framing::Ip { "_ip" } else { "" });
    is_needed.then(|| generation.programs.get(&name)).transpose()
}

impl Link {
    /// In auto mode it takes the first that works, and logs why the others did not.
    pub(super) fn attach(
        generation: &Generation,
        interface: &Interface,
        Placement { mode: wanted, explain }: Placement,
    ) -> Result<Self> {
        let (name, modes) = (&interface.name, interface.modes(wanted, generation.policy.answers()));
        let usual = wanted.candidates()[0];
        let is_unusual = modes[0] != usual && !interface.prefers_tc();
        if let Some(why) = interface.loses_replies(usual).filter(|_| is_unusual) {
            log::info!(
                "{name}: trying {} mode first, because the rules send replies, and {why}",
                modes[0]
            );
        }
        let mut reasons = Vec::new();
        if modes[0] != usual && !is_unusual {
            reasons.push("on a veth, XDP would slow down all other traffic".to_owned());
        }
        for mode in modes {
            match create(main_program(generation, mode, interface.framing)?, interface, mode) {
                Ok(main) => {
                    if !reasons.is_empty() {
                        log::info!("{name}: using {mode} mode, because {}", reasons.join("; and "));
                    }
                    if generation.splices.is_none() && !has_tcx() {
                        // An agent that crashed may have left them.
                        Filters::remove(interface.index);
                    }
                    let (interface, extras) = (interface.clone(), Extras::new());
                    let link = Self { interface, mode, main, extras, filters: None };
                    return link.prepare(generation);
                }
                Err(error) => reasons.push(explain(interface, [wanted, mode], &error)),
            }
            reasons.dedup();
        }
        bail!("cannot attach to {name}: {}", reasons.join("; and "))
    }

    pub(super) fn adopt(interface: &Interface, pinned: PinnedLink) -> Self {
        let PinnedLink { mode, main, extras, .. } = pinned;
        Self { interface: interface.clone(), mode, main, extras, filters: None }
    }

    pub(super) fn as_pinned(&self) -> PinnedLink {
        let Self { interface, mode, main, extras, .. } = self.clone();
        PinnedLink { interface: interface.name, mode, main, extras }
    }

    /// Whether a swap could be undone.
    pub(super) fn can_be_put_back(&self) -> bool {
        [&self.main].into_iter().chain(self.extras.values()).all(|hook| hook.program.is_some())
    }

    /// False once the interface has gone or has another name, or someone has detached a link.
    pub fn is_attached(&self) -> bool {
        self.is_on(&self.interface) && self.interface.still_has_its_name()
    }

    /// Under whatever name.
    pub fn is_on(&self, interface: &Interface) -> bool {
        let is_on_it = |hook: &Hook| hook.interface().ok().flatten() == Some(interface.index);
        self.interface.index == interface.index
            && is_on_it(&self.main)
            && self.extras.values().all(is_on_it)
    }

    pub(super) fn renamed(self, interface: &Interface) -> Self {
        Self { interface: interface.clone(), ..self }
    }

    /// What this becomes under `generation`, whose programs the kernel verifies now. Any extra that it
    /// needs and lacks is attached at once, until the result is dropped.
    pub(super) fn prepare(&self, generation: &Generation) -> Result<Self> {
        let (framing, is_gone) = (self.interface.framing, self.main.interface()?.is_none());
        let main = self.main.with(main_program(generation, self.mode, framing)?);
        let mut next = Self { main, extras: Extras::new(), filters: None, ..self.clone() };
        for extra in Extra::ALL.into_iter().filter(|&extra| has_tcx() || extra == Extra::Http) {
            let hook = match (extra_program(generation, extra, framing)?, self.extras.get(&extra)) {
                (Some(program), Some(hook)) if hook.interface()?.is_some() => hook.with(program),
                (Some(program), _) if !is_gone => next.attach_extra(extra, program)?,
                _ => continue,
            };
            next.extras.insert(extra, hook);
        }
        if !has_tcx() && !is_gone && generation.splices.is_some() {
            next.filters =
                Some(self.filters.clone().map_or_else(|| self.install_filters(generation), Ok)?);
        }
        Ok(next)
    }

    fn attach_extra(&self, extra: Extra, program: Program) -> Result<Hook> {
        let Interface { name, index, .. } = &self.interface;
        let main = Some(&self.main).filter(|_| self.mode == Mode::Tc);
        // The others must see a packet as the client numbered it.
        let after = self.extras.get(&Extra::Http).or(main).map(|hook| hook.link.as_fd());
        let link = match extra {
            Extra::Http | Extra::Inbound => {
                sys::create_tcx_link(program.as_fd(), *index, Ingress, after)
            }
            Extra::Outbound => sys::create_tcx_link(program.as_fd(), *index, Egress, None),
        };
        let link = link.with_context(|| match extra {
            Extra::Http => format!("cannot attach the HTTP program to {name}; unit = \"requests\" needs Linux 6.6 or later, or another kernel with TCX"),
            _ => format!("cannot attach the programs that a challenge needs to {name}"),
        })?;
        Ok(Hook::new(link, program))
    }

    /// They read no policy, so a reload leaves them as they are.
    pub(super) fn install_filters(&self, generation: &Generation) -> Result<Arc<Filters>> {
        let Interface { name, index, framing } = &self.interface;
        let program =
            |extra| extra_program(generation, extra, *framing)?.context("nothing is spliced");
        let [inbound, outbound] = [program(Extra::Inbound)?, program(Extra::Outbound)?];
        let filters = Filters::install(*index, [inbound.as_fd(), outbound.as_fd()]).with_context(|| {
            format!(
                "cannot attach the programs that a challenge needs to {name}; before Linux 6.6 they \
                 take cls_bpf and a clsact qdisc, which cannot stand beside an ingress one"
            )
        })?;
        Ok(filters.into())
    }

    /// `next` is from [`Link::prepare`]. The extras come first, as the main program leaves work to them.
    pub(super) fn swap(&self, next: &Self, transaction: &mut Transaction) -> Result<()> {
        let name = &self.interface.name;
        for (extra, hook) in &self.extras {
            if let Some(next) = next.extras.get(extra).filter(|next| hook.is_same_link(next)) {
                hook.swap(next, transaction).with_context(|| {
                    format!("cannot swap the {} program on {name}", extra.name())
                })?;
            }
        }
        self.main
            .swap(&next.main, transaction)
            .with_context(|| format!("cannot swap the program on {name}"))
    }

    /// Detaches what `next` has no use for.
    pub(super) fn release(&self, next: &Self) -> io::Result<()> {
        if self.filters.is_some() && next.filters.is_none() {
            self.leave_filters(true);
            Filters::remove(self.interface.index);
        }
        let mut unused = self.extras.iter().filter(|(extra, _)| !next.extras.contains_key(extra));
        unused.try_for_each(|(_, hook)| hook.detach())
    }

    /// Whether they stay when this is dropped.
    pub(super) fn leave_filters(&self, stay: bool) {
        self.filters.iter().for_each(|filters| filters.set_stays(stay));
    }
}

fn create(program: Program, interface: &Interface, mode: Mode) -> io::Result<Hook> {
    let (descriptor, interface) = (program.as_fd(), interface.index);
    let link = match mode {
        Mode::Tc => sys::create_tcx_link(descriptor, interface, Ingress, None),
        Mode::Generic => sys::create_xdp_link(descriptor, interface, XDP_FLAGS_SKB_MODE),
        _ => sys::create_xdp_link(descriptor, interface, XDP_FLAGS_DRV_MODE),
    };
    let link = link?;
    descriptors::check_reserve(link.as_fd())?;
    Ok(Hook::new(link, program))
}
