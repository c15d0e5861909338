//! Keeping the table of splices through a crash when there is no pin, so that the next agent can go on with it.
//!
//! A map lasts while something holds it. The best holder is an idle program that is attached without a link,
//! since it goes with its interface and needs no mount. But that takes Linux 6.6, and finding it again takes
//! `CAP_SYS_ADMIN`, which the packaged service lacks. Otherwise the holder is a folder in `/sys/fs/bpf`.

use std::{
    fs,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
};

use anyhow::{Context, Result};

use super::table::{KEEPING_PROGRAM, SpliceMaps, Splices};
use crate::{
    datapath::{object::Program, sys},
    host::{
        interfaces::{Direction::Egress, Interface},
        kernel::has_tcx,
        lock::Lock,
        privileges,
    },
};

const ENTRIES: [&str; 2] = ["splices", "issuer"];

enum Holder {
    Program(Program),
    Folder { path: PathBuf, _lock: Lock },
}

/// Dropping it lets go of the table, unless that is an earlier agent's and this one has not started.
pub struct Keeper {
    can_use_program: bool,
    holder: Option<Holder>,
    /// The index of the interface by which the next agent finds the holder.
    interface: u32,
    is_inherited: bool,
}

impl Keeper {
    /// Also returns the maps that a crashed agent has left on one of `interfaces`. Call it before privileges are shed.
    pub fn new(interfaces: &[Interface]) -> (Self, Option<SpliceMaps>) {
        let can_use_program = has_tcx() && privileges::has_sys_admin();
        let found = interfaces.iter().find_map(|Interface { index, .. }| {
            let by_program = can_use_program.then(|| find_program(*index)).flatten();
            Some((*index, by_program.or_else(|| find_folder(*index))?))
        });
        let (interface, found) = found.unzip();
        let (holder, maps) = found.unzip();
        let is_inherited = holder.is_some();
        (Self { can_use_program, holder, interface: interface.unwrap_or(0), is_inherited }, maps)
    }

    /// Holds `splices` at one of `interfaces`, or nothing if there are none of either.
    pub fn keep(&mut self, splices: Option<&Splices>, interfaces: &[u32]) -> Result<()> {
        self.is_inherited = false;
        let Some((splices, &interface)) = splices.zip(interfaces.first()) else {
            self.release();
            return Ok(());
        };
        if interfaces.contains(&self.interface) {
            return Ok(());
        }
        self.release();
        self.interface = interface;
        let maps = [splices.maps.table.as_fd(), splices.maps.issuer.as_fd()];
        if self.can_use_program {
            let program = splices.keeping_program.clone();
            maps.into_iter().try_for_each(|map| sys::bind_map(program.as_fd(), map))?;
            sys::attach_last(program.as_fd(), interface, Egress)?;
            self.holder = Some(Holder::Program(program));
        } else {
            let path = folder(interface)?;
            let lock = Lock::on_folder(&path).context("/sys/fs/bpf is not a writable bpffs")?;
            self.holder = Some(Holder::Folder {
                path: path.clone(),
                _lock: lock.context("another agent keeps its own there")?,
            });
            for (name, map) in ENTRIES.into_iter().zip(maps) {
                fs::remove_file(path.join(name)).ok();
                sys::pin(map, &path.join(name))?;
            }
        }
        Ok(())
    }

    /// That fails only if the interface or the folder has gone already.
    fn release(&mut self) {
        match self.holder.take() {
            Some(Holder::Program(program)) => {
                drop(sys::detach(program.as_fd(), self.interface, Egress))
            }
            Some(Holder::Folder { path, .. }) => drop(fs::remove_dir_all(path)),
            None => {}
        }
        self.interface = 0;
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if !self.is_inherited {
            self.release();
        }
    }
}

fn folder(interface: u32) -> Result<PathBuf> {
    let namespace = fs::metadata("/proc/thread-self/ns/net")?.ino();
    Ok(format!("/sys/fs/bpf/limiter-splices-{namespace}-{interface}").into())
}

/// A running agent holds the lock on its folder.
fn find_folder(interface: u32) -> Option<(Holder, SpliceMaps)> {
    let path = folder(interface).ok()?;
    let [table, issuer] = ENTRIES.map(|name| sys::open_pinned(&path.join(name)).ok());
    let maps = SpliceMaps { table: table?, issuer: issuer? };
    Some((Holder::Folder { _lock: Lock::on_folder(&path).ok()??, path }, maps))
}

/// A running agent's table is used by its outbound program too.
fn find_program(interface: u32) -> Option<(Holder, SpliceMaps)> {
    let open = |id| {
        let program = sys::open_program(id).ok()?;
        Some((sys::maps_of(program.as_fd()).ok()?, program))
    };
    let programs: Vec<_> =
        sys::tcx_programs(interface, Egress).ok()?.into_iter().filter_map(open).collect();
    let is_keeper = |program: &OwnedFd| {
        let name = sys::program_info(program.as_fd()).map(|info| info.name.map(|byte| byte as u8));
        name.is_ok_and(|name| name.starts_with(KEEPING_PROGRAM.as_bytes()))
    };
    programs.iter().filter(|(_, program)| is_keeper(program)).find_map(|(maps, program)| {
        let [table, issuer] = maps[..].try_into().ok()?;
        (programs.iter().filter(|(maps, _)| maps.contains(&table)).count() == 1).then_some(())?;
        let maps =
            SpliceMaps { table: sys::open_map(table).ok()?, issuer: sys::open_map(issuer).ok()? };
        Some((Holder::Program(program.try_clone().ok()?.into()), maps))
    })
}
