//! The bpffs folder that keeps enforcement and buckets when there is no agent.
//!
//! | entry | what it is |
//! |---|---|
//! | `layout` | an array of one word: [`LAYOUT`]. It comes first and goes first |
//! | `roster` | an array holding the [`Roster`] as JSON, without which buckets mean nothing |
//! | `buckets`, `budgets` | the maps that the program charges |
//! | `probation`, `occupancy` | what goes with `buckets` if it is a plain hash map. Without them it is copied |
//! | `link-MODE-NAME` | a link for each interface, with the name in hexadecimal |
//! | `http-NAME` | the link of the HTTP program there, if some rule counts requests |

use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, IterableMap, MapData};
use limiter_common::state::{BUDGETS, Bucket, Budget, Key};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use super::{
    Link,
    buckets::{Buckets, KeyMaps},
    roster::Roster,
    sys::{self, Table},
};
use crate::{lock::Lock, policy::Mode};

/// Changes with the meaning or size of anything in the folder. A release that changes it must still
/// adopt every earlier one.
const LAYOUT: u64 = 1;

const MAPS: [&str; 4] = ["layout", "roster", "buckets", "budgets"];
/// An agent that does not know these copies `buckets` to a map of its own, and leaves them behind.
const BESIDE_BUCKETS: [&str; 2] = ["probation", "occupancy"];
const DRAFT: &str = "draft";

/// What an earlier agent left.
pub struct Legacy {
    pub roster: Roster,
    pub buckets: Table<Key, Bucket>,
    pub budgets: Table<u32, Budget>,
    /// If `buckets` can be used as it is.
    pub key_maps: Option<KeyMaps>,
}

pub struct PinnedLink {
    pub interface: String,
    pub mode: Mode,
    pub descriptor: OwnedFd,
    pub requests: Option<OwnedFd>,
    path: PathBuf,
}

impl PinnedLink {
    pub fn remove(self) -> io::Result<()> {
        sys::detach_link(self.descriptor.as_fd())?;
        self.requests.iter().try_for_each(|link| sys::detach_link(link.as_fd()))?;
        remove_if_present(&self.path.with_file_name(requests_name(&self.interface)))?;
        remove_if_present(&self.path)
    }
}

pub struct Pin {
    folder: PathBuf,
    _lock: Lock,
}

impl Pin {
    pub fn lock(folder: &Path) -> Result<Self> {
        let name = folder.display();
        let nearest =
            std::path::absolute(folder)?.ancestors().find_map(|folder| statfs(folder).ok());
        ensure!(
            nearest.is_some_and(|found| found.filesystem_type() == BPF_FS_MAGIC),
            "{name} is not on a bpffs; use a folder under /sys/fs/bpf, after `mount -t bpf bpf /sys/fs/bpf` if need be"
        );
        let lock = Lock::on_folder(folder)
            .with_context(|| format!("cannot use {name} (bpffs allows no dots in names)"))?;
        let _lock = lock.with_context(|| {
            format!("another agent is using {name}; stop it, or choose another --pin")
        })?;
        Ok(Self { folder: folder.to_owned(), _lock })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// False once `detach` has run.
    pub fn stands(&self) -> bool {
        self.folder.join("layout").exists()
    }

    /// `None` if nothing is enforcing from here.
    pub(super) fn legacy(&self) -> Result<Option<Legacy>> {
        let open = |name: &str| {
            sys::open_pinned(&self.folder.join(name))
                .with_context(|| format!("cannot open its {name}"))
        };
        if self.stands() {
            let layout = Table::<u32, u64>::new(open("layout")?).and_then(|layout| layout.get(&0));
            let layout = layout.context("its layout is unreadable")?.unwrap_or_default();
            ensure!(
                layout == LAYOUT,
                "it has layout {layout}, and this agent knows layout {LAYOUT}"
            );
        }
        let complete = MAPS.iter().all(|name| self.folder.join(name).exists());
        if !complete && self.links()?.is_empty() {
            return Ok(None);
        }
        open("layout")?;
        let mut json = Vec::new();
        Table::<u32, u8>::new(open("roster")?).context("its roster")?.for_each(|_, byte| {
            json.push(byte);
            io::Result::Ok(())
        })?;
        let buckets = Table::new(open("buckets")?).context("its buckets")?;
        let key_maps = match BESIDE_BUCKETS.map(open) {
            [Ok(probation), Ok(occupancy)] if buckets.is_plain_hash() => {
                Some(KeyMaps { table: buckets.try_clone()?, probation, occupancy })
            }
            _ => None,
        };
        let legacy = Legacy {
            key_maps,
            roster: serde_json::from_slice(&json).context("its roster is unreadable")?,
            buckets,
            budgets: Table::new(open("budgets")?).context("its budgets")?,
        };
        ensure!(legacy.budgets.capacity() == BUDGETS, "its budgets have another layout");
        Ok(Some(legacy))
    }

    pub(super) fn links(&self) -> Result<Vec<PinnedLink>> {
        links_in(&self.folder)
    }

    pub(super) fn keep_maps(&self, Buckets { keys, budgets, .. }: &Buckets) -> Result<()> {
        self.keep_array("layout", &[LAYOUT])?;
        // It goes first and comes last, so that a crash leaves no mixture of two agents' maps.
        remove_if_present(&self.folder.join("occupancy"))?;
        self.keep("buckets", keys.table.as_fd())?;
        self.keep("budgets", budgets.as_fd())?;
        self.keep("probation", keys.probation.as_fd())?;
        self.keep("occupancy", keys.occupancy.as_fd())
    }

    /// Due before a program uses the roster's ids, so that no later agent gives them out again.
    pub(super) fn keep_roster(&self, roster: &Roster) -> Result<()> {
        self.keep_array("roster", &serde_json::to_vec(roster)?)
    }

    pub(super) fn keep_link(&self, link: &Link) -> Result<()> {
        self.keep(&link_name(link), link.descriptor.as_fd())?;
        self.keep_requests(link)
    }

    pub(super) fn keep_requests(&self, link: &Link) -> Result<()> {
        let name = requests_name(&link.interface.name);
        match &*link.requests.lock().unwrap() {
            Some(requests) => self.keep(&name, requests.as_fd()),
            None => Ok(remove_if_present(&self.folder.join(name))?),
        }
    }

    pub(super) fn forget_link(&self, link: &Link) -> io::Result<()> {
        remove_if_present(&self.folder.join(requests_name(&link.interface.name)))?;
        remove_if_present(&self.folder.join(link_name(link)))
    }

    fn keep_array<T: aya::Pod + bytemuck::Pod>(&self, name: &str, values: &[T]) -> Result<()> {
        let array = Array::<MapData, T>::create(values.len() as u32, 0)?;
        let table = Table::<u32, T>::new(array.map().fd().as_fd().try_clone_to_owned()?)?;
        table.set_all((0..).zip(values.iter().copied()))?;
        self.keep(name, table.as_fd())
    }

    /// By renaming, so that a crash leaves either the old entry or the new.
    fn keep(&self, name: &str, object: BorrowedFd) -> Result<()> {
        let (draft, path) = (self.folder.join(DRAFT), self.folder.join(name));
        let kept = remove_if_present(&draft)
            .and_then(|()| sys::pin(object, &draft))
            .and_then(|()| fs::rename(draft, &path));
        kept.with_context(|| format!("cannot pin {}", path.display()))
    }
}

fn link_name(link: &Link) -> String {
    format!("link-{}-{}", link.mode, hex::encode(&link.interface.name))
}

fn requests_name(interface: &str) -> String {
    format!("http-{}", hex::encode(interface))
}

fn links_in(folder: &Path) -> Result<Vec<PinnedLink>> {
    let mut links = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let named = path.file_name().and_then(|name| {
            let (mode, interface) = name.to_str()?.strip_prefix("link-")?.split_once('-')?;
            Some((mode.parse().ok()?, String::from_utf8(hex::decode(interface).ok()?).ok()?))
        });
        if let Some((mode, interface)) = named {
            let open = |path: &Path| {
                sys::open_pinned(path).with_context(|| format!("cannot open {}", path.display()))
            };
            let requests = folder.join(requests_name(&interface));
            let requests = requests.exists().then(|| open(&requests)).transpose()?;
            links.push(PinnedLink { interface, mode, descriptor: open(&path)?, requests, path });
        }
    }
    Ok(links)
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Ends pinned enforcement of any layout, and returns the interfaces that it was on. An agent that
/// is running sees the layout go, and stops.
pub fn detach(folder: &Path) -> Result<Vec<String>> {
    crate::privileges::check()?;
    if !folder.try_exists()? {
        return Ok(Vec::new());
    }
    ensure!(
        statfs(folder)?.filesystem_type() == BPF_FS_MAGIC,
        "{} is not on a bpffs, so it is no pin",
        folder.display()
    );
    let mut entries = MAPS.iter().chain(&BESIDE_BUCKETS).chain(&[DRAFT]);
    entries.try_for_each(|name| remove_if_present(&folder.join(name)))?;
    let links = links_in(folder)?;
    let interfaces = links.iter().map(|link| link.interface.clone()).collect();
    links.into_iter().try_for_each(PinnedLink::remove)?;
    // It stays if it holds something else, or is the bpffs itself.
    let _ = fs::remove_dir(folder);
    Ok(interfaces)
}
