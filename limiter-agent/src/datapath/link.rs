//! Attaching to an interface.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use aya_obj::generated::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE, bpf_attach_type::BPF_XDP};

use super::{generation::Generation, sys};
use crate::{interfaces::Interface, policy::Mode};

/// The kernel detaches the program when the last descriptor closes, even after SIGKILL.
pub struct Link {
    pub interface: Interface,
    pub mode: Mode,
    descriptor: OwnedFd,
}

impl Link {
    pub fn attach(program: BorrowedFd, interface: &Interface, mode: Mode) -> Result<Self> {
        let attempt = |mode| {
            let flags = if mode == Mode::Native { XDP_FLAGS_DRV_MODE } else { XDP_FLAGS_SKB_MODE };
            let descriptor = sys::create_link(program, interface.index, BPF_XDP, flags)?;
            Ok(Self { interface: interface.clone(), mode, descriptor })
        };
        let name = &interface.name;
        let attached: io::Result<Self> = match mode {
            Mode::Auto => attempt(Mode::Native).or_else(|error| {
                log::debug!("{name}: native mode failed: {error}");
                attempt(Mode::Generic)
            }),
            mode => attempt(mode),
        };
        attached.map_err(|error| match error.raw_os_error() {
            Some(libc::EBUSY | libc::EEXIST) => anyhow!(
                "{name} already has an XDP program, which was left alone; `ip link show {name}` names it. Stop what owns it first"
            ),
            _ => anyhow!("cannot attach to {name} ({error}); try --mode generic"),
        })
    }
}

/// Moves every link to the new generation, or none.
pub fn switch_all(links: &[Arc<Link>], old: &Generation, new: &Generation) -> Result<()> {
    let switch = |link: &Link, to: &Generation| -> Result<()> {
        let program = to.program("limiter_xdp")?;
        sys::update_link(link.descriptor.as_fd(), program.as_fd())
            .with_context(|| format!("cannot swap the program on {}", link.interface.name))
    };
    for (done, link) in links.iter().enumerate() {
        if let Err(error) = switch(link, new) {
            links[..done]
                .iter()
                .try_for_each(|link| switch(link, old))
                .context("cannot undo a failed swap")?;
            return Err(error);
        }
    }
    Ok(())
}
