//! Attaching to an interface.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
};

use anyhow::{Result, anyhow};
use aya_obj::generated::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE, bpf_attach_type::BPF_XDP};

use super::sys;
use crate::{interfaces::Interface, policy::Mode};

/// The kernel detaches the program when the last descriptor closes, even after SIGKILL.
pub struct Link {
    pub interface: Interface,
    pub mode: Mode,
    _descriptor: OwnedFd,
}

impl Link {
    pub fn attach(program: BorrowedFd, interface: &Interface, mode: Mode) -> Result<Self> {
        let attempt = |mode| {
            let flags = if mode == Mode::Native { XDP_FLAGS_DRV_MODE } else { XDP_FLAGS_SKB_MODE };
            let _descriptor = sys::create_link(program, interface.index, BPF_XDP, flags)?;
            Ok(Self { interface: interface.clone(), mode, _descriptor })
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
