//! Attaching to an interface.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail};
use aya_obj::generated::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE};

use super::{generation::Generation, requests, sys};
use crate::{
    doctor,
    interfaces::{Framing, Interface},
    policy::Mode,
};

/// Unless it is pinned, the kernel detaches the program when this closes, even after SIGKILL.
pub struct Link {
    pub interface: Interface,
    /// Never [`Mode::Auto`].
    pub mode: Mode,
    pub(super) descriptor: OwnedFd,
    /// The HTTP program's own link, while some rule counts requests.
    pub(super) requests: Mutex<Option<OwnedFd>>,
}

pub(super) fn program_name(mode: Mode, framing: Framing) -> &'static str {
    match (mode, framing) {
        (Mode::Tc, Framing::Ethernet) => "limiter_tc",
        (Mode::Tc, Framing::Ip) => "limiter_tc_ip",
        (Mode::Generic, Framing::Ethernet) => "limiter_skb",
        (_, Framing::Ip) => "limiter_skb_ip",
        (_, Framing::Ethernet) => "limiter_xdp",
    }
}

impl Link {
    /// In auto mode it takes the first that works, and logs why the others did not.
    pub(super) fn attach(
        generation: &Generation,
        interface: &Interface,
        wanted: Mode,
    ) -> Result<Self> {
        let mut modes = wanted.candidates().to_vec();
        let loses_replies =
            |mode| generation.policy.answers() && doctor::loses_replies(interface, mode).is_some();
        modes.sort_by_key(|&mode| loses_replies(mode));
        if modes[0] != wanted.candidates()[0] {
            log::info!(
                "{}: {} mode comes last, because its replies can be lost",
                interface.name,
                wanted.candidates()[0]
            );
        }
        let (name, mut reasons) = (&interface.name, Vec::new());
        for mode in modes {
            let program = generation.program(program_name(mode, interface.framing))?;
            match create(&program, interface, mode) {
                Ok(descriptor) => {
                    if !reasons.is_empty() {
                        log::info!("{name}: using {mode} mode, because {}", reasons.join("; and "));
                    }
                    let link = Self {
                        interface: interface.clone(),
                        mode,
                        descriptor,
                        requests: None.into(),
                    };
                    return link.read_requests(generation).map(|()| link);
                }
                Err(error) => reasons.push(doctor::why_refused(interface, mode, &error)),
            }
            reasons.dedup();
        }
        bail!("cannot attach to {name}: {}", reasons.join("; and "))
    }

    /// False once the interface has gone, or someone has detached the link.
    pub fn is_attached(&self) -> bool {
        self.is_on_interface(&self.descriptor)
            && self.requests.lock().unwrap().iter().all(|link| self.is_on_interface(link))
    }

    pub(super) fn is_on_interface(&self, link: &OwnedFd) -> bool {
        sys::link_interface(link.as_fd()).is_ok_and(|index| index == self.interface.index)
    }

    /// Also has the kernel verify the HTTP program, so that neither can fail in the middle of a swap.
    pub(super) fn program(&self, generation: &Generation) -> Result<OwnedFd> {
        requests::program(generation, self.interface.framing)?;
        generation.program(program_name(self.mode, self.interface.framing))
    }

    /// A link whose interface has gone has nothing to swap.
    pub(super) fn switch_to(&self, generation: &Generation) -> Result<()> {
        // The HTTP program comes first and goes last, because the main one leaves rules to it.
        let switched = self.read_requests(generation).and_then(|()| {
            sys::update_link(self.descriptor.as_fd(), self.program(generation)?.as_fd())
                .with_context(|| format!("cannot swap the program on {}", self.interface.name))
        });
        match switched {
            Err(_) if !self.is_on_interface(&self.descriptor) => Ok(()),
            Ok(()) if !generation.policy.counts_requests() => Ok(self.stop_reading_requests()?),
            result => result,
        }
    }
}

fn create(program: &OwnedFd, interface: &Interface, mode: Mode) -> io::Result<OwnedFd> {
    let (program, interface) = (program.as_fd(), interface.index);
    match mode {
        Mode::Tc => sys::create_tcx_link(program, interface, None),
        Mode::Generic => sys::create_xdp_link(program, interface, XDP_FLAGS_SKB_MODE),
        _ => sys::create_xdp_link(program, interface, XDP_FLAGS_DRV_MODE),
    }
}

/// Moves every link to the new generation, or none.
pub fn switch_all(links: &[Arc<Link>], old: &Generation, new: &Generation) -> Result<()> {
    links.iter().try_for_each(|link| link.program(new).map(drop))?;
    for (done, link) in links.iter().enumerate() {
        if let Err(error) = link.switch_to(new) {
            links[..=done]
                .iter()
                .try_for_each(|link| link.switch_to(old))
                .context("cannot undo a failed swap")?;
            return Err(error);
        }
    }
    Ok(())
}
