//! XDP programs other than ours, and what an interface has attached.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::Namespace;
use crate::sys::{self, Instruction};

/// Where a program runs. It displays as the agent's `--mode` spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Native,
    Generic,
    Tc,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Native => "native",
            Self::Generic => "generic",
            Self::Tc => "tc",
        })
    }
}

/// A program on an interface, as the kernel reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attached {
    pub id: u32,
    pub mode: Mode,
}

/// The XDP program on `iface`, if there is one.
pub fn attached(namespace: &Namespace, iface: &str) -> Result<Option<Attached>> {
    let listing = namespace.ip(&format!("link show dev {iface}"))?;
    let Some((_, program)) = listing.split_once("prog/xdp id ") else { return Ok(None) };
    let id = program.split_whitespace().next().context("ip printed no program id")?.parse()?;
    let mode = if listing.contains("xdpgeneric") { Mode::Generic } else { Mode::Native };
    Ok(Some(Attached { id, mode }))
}

/// A loaded XDP program.
pub struct Program(OwnedFd);

/// Keeps a program attached until it is dropped.
#[must_use = "dropping this detaches the program"]
pub struct Attachment {
    link: OwnedFd,
}

/// Closing would not do, since a child that is being started holds the descriptor for a moment.
impl Drop for Attachment {
    fn drop(&mut self) {
        // It fails only if the interface has gone.
        let _ = sys::detach_link(self.link.as_fd());
    }
}

impl Program {
    pub fn drop_all() -> Result<Self> {
        const XDP_DROP: i32 = 1;
        Self::returning(XDP_DROP)
    }

    pub fn pass_all() -> Result<Self> {
        const XDP_PASS: i32 = 2;
        Self::returning(XDP_PASS)
    }

    fn returning(verdict: i32) -> Result<Self> {
        const MOVE_IMMEDIATE: u8 = 0xb7;
        const EXIT: u8 = 0x95;
        let instructions = [(MOVE_IMMEDIATE, verdict), (EXIT, 0)]
            .map(|(opcode, immediate)| Instruction { opcode, registers: 0, offset: 0, immediate });
        Ok(Self(sys::load_xdp_program(&instructions).context("loading an XDP program")?))
    }

    /// The program that is attached to `iface`, whoever loaded it.
    pub fn on(namespace: &Namespace, iface: &str) -> Result<Self> {
        let found = attached(namespace, iface)?;
        let id = found.with_context(|| format!("{iface} has no XDP program"))?.id;
        Ok(Self(sys::open_program(id).context("opening a program by its id")?))
    }

    pub fn attach(&self, namespace: &Namespace, iface: &str, mode: Mode) -> Result<Attachment> {
        const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
        const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
        let flags = match mode {
            Mode::Native => XDP_FLAGS_DRV_MODE,
            Mode::Generic => XDP_FLAGS_SKB_MODE,
            Mode::Tc => bail!("an XDP program cannot run in tc mode"),
        };
        let ifindex = namespace.ifindex(iface)?;
        let link = namespace.run(|| Ok(sys::link_xdp_program(self.0.as_fd(), ifindex, flags)?));
        Ok(Attachment { link: link.with_context(|| format!("attaching to {iface}"))? })
    }

    /// The mean time of `repeat` runs on `frame` under `BPF_PROG_TEST_RUN`.
    pub fn time(&self, frame: &[u8], repeat: u32) -> Result<Duration> {
        sys::test_run(self.0.as_fd(), frame, repeat).context("BPF_PROG_TEST_RUN")
    }
}
