//! The capabilities that the agent needs, and giving up the rest.

use std::path::Path;

use anyhow::{Context, Result, ensure};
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
    ensure!(
        held.contains(loading | CapabilitySet::NET_ADMIN),
        "this needs root: run it with sudo, or give it CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN"
    );
    Ok(loading | CapabilitySet::NET_ADMIN)
}

pub fn check() -> Result<()> {
    needed().map(drop)
}

/// Capabilities belong to a thread, so this must come before any other is started.
///
/// Root keeps its power over file permissions only if it could not otherwise read `to_read` or write
/// `to_write`, as when the configuration is in a user's home.
pub fn shed(to_read: &[&Path], to_write: &[&Path]) -> Result<()> {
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
    if barred(to_write, Access::WRITE_OK) {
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
