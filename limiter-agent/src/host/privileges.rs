//! The capabilities that the agent needs, and giving up the rest.

use std::path::Path;

use anyhow::{Context, Result, bail};
use limiter_policy::text::listed;
use rustix::{
    fs::{Access, AtFlags, CWD, accessat},
    io::Errno,
    thread::{self, CapabilitySet, CapabilitySets},
};

/// The verifier allows pointer arithmetic of the kind that parsing needs only with `PERFMON`.
const LOADING: CapabilitySet = CapabilitySet::BPF.union(CapabilitySet::PERFMON);

/// Those that it needs, among those that it has.
fn needed() -> Result<CapabilitySet> {
    let held = thread::capabilities(None)?.effective;
    // Older container runtimes know only this one, which implies both.
    let loading = if held.contains(LOADING) { LOADING } else { CapabilitySet::SYS_ADMIN };
    if !held.contains(loading | CapabilitySet::NET_ADMIN) {
        let spare = if held.contains(CapabilitySet::SYS_ADMIN) { LOADING } else { held };
        let missing = (LOADING | CapabilitySet::NET_ADMIN) - held - spare;
        let names = missing.iter_names().map(|(name, _)| format!("CAP_{name}"));
        bail!(
            "this needs root: run it with sudo, or give it what it lacks, which is {}",
            listed(names, "and")
        );
    }
    Ok(loading | CapabilitySet::NET_ADMIN)
}

pub fn check() -> Result<()> {
    needed().map(drop)
}

pub fn has_sys_admin() -> bool {
    thread::capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// For a thread that needs none.
pub fn shed_all() {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    // Where a sandbox forbids these, `shed` fails too, and says so.
    thread::set_no_new_privs(true).and_then(|()| thread::set_capabilities(None, sets)).ok();
}

/// Capabilities belong to a thread, so this must come before any other is started.
///
/// Root keeps its power over file permissions only if it could not otherwise read `to_read` or write
/// `to_write`, as when the configuration is in a user's home, or if another program has yet to make `socket`.
pub fn shed(to_read: &[&Path], to_write: &[&Path], socket: Option<&Path>) -> Result<()> {
    let (mut kept, held) = (needed()?, thread::capabilities(None)?);
    let set = |effective, permitted| {
        let sets = CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() };
        thread::set_capabilities(None, sets).context("cannot give up capabilities")
    };
    set(kept, held.permitted)?;
    let barred = |paths: &[&Path], access| {
        paths
            .iter()
            .any(|path| accessat(CWD, *path, access, AtFlags::EACCESS) == Err(Errno::ACCESS))
    };
    let is_closed = |path| accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).is_err();
    if barred(to_write, Access::WRITE_OK) || socket.is_some_and(is_closed) {
        kept |= held.effective & CapabilitySet::DAC_OVERRIDE;
    } else if barred(to_read, Access::READ_OK) {
        let reading = held.effective & CapabilitySet::DAC_READ_SEARCH;
        kept |=
            if reading.is_empty() { held.effective & CapabilitySet::DAC_OVERRIDE } else { reading };
    }
    // Without this, root would get everything back by running any program.
    thread::set_no_new_privs(true)?;
    set(kept, kept)
}
