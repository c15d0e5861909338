//! Programs other than ours, and what an interface has attached.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail};

use crate::Namespace;
use crate::sys::{self, Hook, Instruction};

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

    /// Sends every frame out of `iface`, which is in `namespace`.
    pub fn redirect(namespace: &Namespace, iface: &str) -> Result<Self> {
        const REDIRECT: i32 = 23;
        load(Hook::XDP, &calling(REDIRECT, namespace.ifindex(iface)?.try_into()?)).map(Self)
    }

    fn returning(verdict: i32) -> Result<Self> {
        load_returning(Hook::XDP, verdict).map(Self)
    }

    pub fn attach(&self, namespace: &Namespace, iface: &str, mode: Mode) -> Result<Attachment> {
        const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
        const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
        let flags = match mode {
            Mode::Native => XDP_FLAGS_DRV_MODE,
            Mode::Generic => XDP_FLAGS_SKB_MODE,
            Mode::Tc => bail!("an XDP program cannot run in tc mode"),
        };
        link(Hook::XDP, &self.0, namespace, iface, flags)
    }
}

/// Drops everything that arrives on `iface`, at TCX ingress, which needs Linux 6.6.
pub fn drop_all_at_tcx(namespace: &Namespace, iface: &str) -> Result<Attachment> {
    const TCX_DROP: i32 = 2;
    link(Hook::TCX_INGRESS, &load_returning(Hook::TCX_INGRESS, TCX_DROP)?, namespace, iface, 0)
}

/// Goes first on both TCX hooks of `iface`, and passes everything by the later programs, as a network plugin does.
pub fn overtake_at_tcx(namespace: &Namespace, iface: &str) -> Result<Vec<Attachment>> {
    const TCX_PASS: i32 = 0;
    const BPF_F_BEFORE: u32 = 1 << 3;
    let attach =
        |hook| link(hook, &load_returning(hook, TCX_PASS)?, namespace, iface, BPF_F_BEFORE);
    [Hook::TCX_INGRESS, Hook::TCX_EGRESS].into_iter().map(attach).collect()
}

/// Hands what arrives on `from` to the peer of the veth `to`, as Cilium does.
pub fn redirect_to_peer(namespace: &Namespace, from: &str, to: &str) -> Result<Attachment> {
    const REDIRECT_PEER: i32 = 155;
    let code = calling(REDIRECT_PEER, namespace.ifindex(to)?.try_into()?);
    link(Hook::TCX_INGRESS, &load(Hook::TCX_INGRESS, &code)?, namespace, from, 0)
}

const MOVE_IMMEDIATE: u8 = 0xb7;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

/// A program that returns `helper(argument, 0)`.
fn calling(helper: i32, argument: i32) -> [(u8, u8, i32); 4] {
    [(MOVE_IMMEDIATE, 1, argument), (MOVE_IMMEDIATE, 2, 0), (CALL, 0, helper), (EXIT, 0, 0)]
}

fn load_returning(hook: Hook, verdict: i32) -> Result<OwnedFd> {
    load(hook, &[(MOVE_IMMEDIATE, 0, verdict), (EXIT, 0, 0)])
}

/// Each instruction is an opcode, its destination register and its constant.
fn load(hook: Hook, code: &[(u8, u8, i32)]) -> Result<OwnedFd> {
    let instruction =
        |&(opcode, registers, immediate)| Instruction { opcode, registers, offset: 0, immediate };
    sys::load_program(hook, &Vec::from_iter(code.iter().map(instruction)))
        .context("loading a program")
}

fn link(
    hook: Hook,
    program: &OwnedFd,
    namespace: &Namespace,
    iface: &str,
    flags: u32,
) -> Result<Attachment> {
    let ifindex = namespace.ifindex(iface)?;
    let link = namespace.run(|| Ok(sys::link_program(hook, program.as_fd(), ifindex, flags)?));
    Ok(Attachment { link: link.with_context(|| format!("attaching to {iface}"))? })
}
