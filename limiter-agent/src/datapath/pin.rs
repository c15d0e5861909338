//! The bpffs folder that keeps enforcement and buckets when there is no agent.
//!
//! | entry | what it is |
//! |---|---|
//! | `layout` | an array of one word: [`LAYOUT`]. It comes first and goes first |
//! | `roster` | an array holding the [`RuleTable`] as JSON, without which buckets mean nothing |
//! | `buckets`, `budgets` | the maps that the program charges |
//! | `probation`, `occupancy` | what goes with `buckets` if it is a plain hash map. Without them it is copied |
//! | `buckets-1`, `buckets-2`, `growth` | the hash maps by which the table has grown, if it has, and their counts |
//! | `networks` | the buckets of `per_network`. They mean something only beside `occupancy`, which has their seeds |
//! | `link-MODE-NAME` | a link for each interface, with the name in hexadecimal |
//! | `http-NAME` | the link of the HTTP program there, if some rule counts requests |
//! | `splices`, `issuer` | the spliced connections and the cookies' secrets, once a rule has challenged |
//! | `in-NAME`, `out-NAME` | the links of the programs that splice them, from Linux 6.6 on |
//! | `connections`, `holders`, `servers`, `open` | the lists of open connections, while a rule has a cap |
//! | `program-LINK` | the program in one of those links, for an agent that has to put it back |

use std::{
    collections::BTreeMap,
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, IterableMap, MapData};
use limiter_common::state::{BUDGETS, Bucket, Budget, EXTENSIONS, Key};
use limiter_policy::Mode;
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use super::{
    declared::{self, BUCKETS},
    hook::{Extra, Extras, Hook},
    open::OpenMaps,
    rule_table::RuleTable,
    splices::{SpliceMaps, Splices},
    store::{
        KeyMaps, Store,
        extensions::{ExtensionMaps, Extensions},
    },
    sys::{self, Open, Table},
    transaction::Transaction,
};
use crate::host::{interfaces::Filters, kernel::has_tcx, lock::Lock};

/// Changes with the meaning or size of anything in the folder. A release that changes it must still
/// adopt every earlier one.
const LAYOUT: u64 = 1;

const RULE_TABLE: &str = "roster";
const MAPS: [&str; 4] = ["layout", RULE_TABLE, "buckets", "budgets"];
/// An agent that does not know these copies `buckets` to a map of its own, and leaves them behind.
const BESIDE_BUCKETS: [&str; 2] = ["probation", "occupancy"];
const EXTENSION_MAPS: [&str; EXTENSIONS] = ["buckets-1", "buckets-2"];
const GROWTH: &str = "growth";
const NETWORKS: &str = "networks";
const SPLICE_MAPS: [&str; 2] = ["splices", "issuer"];
const OPEN_MAPS: [&str; 4] = ["connections", "holders", "servers", "open"];
const LINK_PREFIXES: [&str; 5] = ["link-", "http-", "in-", "out-", "program-"];
const DRAFT: &str = "draft";
/// The table may grow while a reload is changing other entries, so it has a draft of its own.
const GROWTH_DRAFT: &str = "growth-draft";

/// The rules and buckets that an earlier agent left.
pub struct PinnedState {
    pub rule_table: RuleTable,
    pub buckets: Table<Key, Bucket>,
    pub budgets: Table<u32, Budget>,
    /// If `buckets` can be used as it is.
    pub key_maps: Option<KeyMaps>,
    pub extensions: Option<ExtensionMaps>,
    pub networks: Option<OwnedFd>,
    pub splices: Option<SpliceMaps>,
    pub open: Option<OpenMaps>,
}

/// What is attached to one interface.
#[derive(Clone)]
pub struct PinnedLink {
    pub interface: String,
    pub mode: Mode,
    pub main: Hook,
    pub extras: Extras,
}

fn entry_name(kind: &str, interface: &str) -> String {
    format!("{kind}-{}", hex::encode(interface))
}

impl PinnedLink {
    fn entries(&self) -> impl Iterator<Item = (String, BorrowedFd<'_>)> {
        let extras = self.extras.iter().map(|(extra, hook)| (extra.name().to_owned(), hook));
        extras.chain([(format!("link-{}", self.mode), &self.main)]).flat_map(|(kind, hook)| {
            let name = entry_name(&kind, &self.interface);
            let program =
                hook.program.as_ref().map(|program| (format!("program-{name}"), program.as_fd()));
            [(name, hook.link.as_fd())].into_iter().chain(program)
        })
    }
}

/// Detaches `links`, and returns how many of `splices` it closed there. The main programs go first,
/// so that nothing more is spliced and no ban drops a reset.
pub fn end(links: &[PinnedLink], splices: Option<&Splices>) -> Result<u64> {
    let interfaces = links.iter().filter_map(|link| link.main.interface().transpose());
    let interfaces: Vec<_> = interfaces.collect::<io::Result<_>>()?;
    links.iter().try_for_each(|link| link.main.detach())?;
    let closed =
        splices.map_or(Ok(0), |splices| splices.close(|index| interfaces.contains(&index)));
    links.iter().flat_map(|link| link.extras.values()).try_for_each(Hook::detach)?;
    if !has_tcx() {
        interfaces.into_iter().for_each(Filters::remove);
    }
    closed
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

    pub fn cannot_adopt(&self) -> String {
        let folder = self.folder.display();
        format!(
            "cannot adopt {folder}, so it is left in force (`limiter-agent detach --pin {folder}` ends it)"
        )
    }

    /// `None` if nothing is enforcing from here.
    pub fn state(&self) -> Result<Option<PinnedState>> {
        let open = |name: &str| {
            sys::open_pinned(&self.folder.join(name))
                .with_context(|| format!("cannot open its {name}"))
        };
        if stands(&self.folder) {
            let layout = Table::<u32, u64>::open(open("layout")?.as_fd());
            let layout = layout.and_then(|layout| layout.get(&0)?.context("it is empty"));
            let layout = layout.context("its layout is unreadable")?;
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
        let bytes =
            Table::<u32, u8>::open(open(RULE_TABLE)?.as_fd()).context("its table of rules")?;
        bytes.for_each(|_, byte| {
            json.push(byte);
            io::Result::Ok(())
        })?;
        let buckets = BUCKETS.open(open("buckets")?.as_fd()).context("its buckets")?;
        let is_whole = BESIDE_BUCKETS.iter().all(|name| self.folder.join(name).exists());
        let key_maps = (is_whole && buckets.is_plain_hash()).then(|| {
            let [probation, occupancy] = BESIDE_BUCKETS.map(open);
            let table = BUCKETS.open(buckets.as_fd())?;
            anyhow::Ok(KeyMaps { table, probation: probation?, occupancy: occupancy? })
        });
        let state = PinnedState {
            key_maps: key_maps.transpose()?,
            extensions: extensions_in(&self.folder).context("the maps by which its table grew")?,
            networks: open_if_present(&self.folder.join(NETWORKS))?,
            splices: splices_in(&self.folder)?,
            open: all_in(&self.folder, OPEN_MAPS)?,
            rule_table: serde_json::from_slice(&json)
                .context("its table of rules is unreadable")?,
            buckets,
            budgets: declared::BUDGETS.open(open("budgets")?.as_fd()).context("its budgets")?,
        };
        ensure!(state.budgets.capacity() == BUDGETS, "its budgets have another layout");
        Ok(Some(state))
    }

    pub fn links(&self) -> Result<Vec<PinnedLink>> {
        links_in(&self.folder)
    }

    pub fn set_maps(&self, store: &Store, transaction: &mut Transaction) -> Result<()> {
        let Store { keys, budgets, .. } = store;
        let entries = [
            ("layout", Some(array_of(&[LAYOUT])?)),
            // It goes first and comes last, so that a crash leaves no mixture of two agents' maps.
            ("occupancy", None),
            ("buckets", Some(keys.table.as_fd().try_clone_to_owned()?)),
            ("budgets", Some(budgets.as_fd().try_clone_to_owned()?)),
            ("probation", Some(keys.probation.try_clone()?)),
            ("occupancy", Some(keys.occupancy.try_clone()?)),
        ];
        let set = |(name, map): &(&str, Option<OwnedFd>)| {
            self.set(name, map.as_ref().map(AsFd::as_fd), transaction)
        };
        entries.iter().try_for_each(set)
    }

    /// Sets the maps that an earlier release did not pin, or that an agent may have added to those it adopted.
    pub fn set_added_maps(&self, store: &Store, transaction: &mut Transaction) -> Result<()> {
        self.set(NETWORKS, Some(store.networks.as_fd()), transaction)?;
        for_each_extension_entry(&store.extensions, |name, map| self.set(name, map, transaction))
    }

    pub fn set_rule_table(&self, table: &RuleTable, transaction: &mut Transaction) -> Result<()> {
        self.set(RULE_TABLE, Some(array_of(&serde_json::to_vec(table)?)?.as_fd()), transaction)
    }

    pub fn set_splices(
        &self,
        maps: Option<&SpliceMaps>,
        transaction: &mut Transaction,
    ) -> Result<()> {
        let [table, issuer] = SPLICE_MAPS;
        self.set(issuer, maps.map(|maps| maps.issuer.as_fd()), transaction)?;
        self.set(table, maps.map(|maps| maps.table.as_fd()), transaction)
    }

    pub fn set_open(&self, maps: Option<&OpenMaps>, transaction: &mut Transaction) -> Result<()> {
        OPEN_MAPS.iter().enumerate().try_for_each(|(index, name)| {
            self.set(name, maps.map(|maps| maps[index].as_fd()), transaction)
        })
    }

    /// Leaves the other links as they are.
    pub fn add_link(&self, link: &PinnedLink, transaction: &mut Transaction) -> Result<()> {
        link.entries().try_for_each(|(name, object)| self.set(&name, Some(object), transaction))
    }

    /// Every other link is unpinned.
    pub fn set_links(&self, links: &[PinnedLink], transaction: &mut Transaction) -> Result<()> {
        let wanted: BTreeMap<_, _> = links.iter().flat_map(PinnedLink::entries).collect();
        wanted.iter().try_for_each(|(name, object)| self.set(name, Some(*object), transaction))?;
        let mut stale =
            link_entries(&self.folder)?.into_iter().filter(|name| !wanted.contains_key(name));
        stale.try_for_each(|name| self.set(&name, None, transaction))
    }

    fn set(
        &self,
        name: &str,
        new: Option<BorrowedFd>,
        transaction: &mut Transaction,
    ) -> Result<()> {
        let path = self.folder.join(name);
        let old = open_if_present(&path)?;
        replace(&path, DRAFT, new)?;
        transaction.on_failure(move || replace(&path, DRAFT, old.as_ref().map(AsFd::as_fd)));
        Ok(())
    }
}

/// False once `detach` has run.
pub fn stands(folder: &Path) -> bool {
    folder.join("layout").exists()
}

/// Call it when the table has grown or shrunk. It leaves nothing behind after a `detach`.
pub fn update_extensions(folder: &Path, extensions: &Extensions) -> Result<()> {
    let set = |name: &str, map: Option<BorrowedFd>| replace(&folder.join(name), GROWTH_DRAFT, map);
    let updated = for_each_extension_entry(extensions, set);
    if stands(folder) {
        updated
    } else {
        for_each_extension_entry(extensions, |name, _| set(name, None))
    }
}

fn for_each_extension_entry(
    extensions: &Extensions,
    mut set: impl FnMut(&str, Option<BorrowedFd>) -> Result<()>,
) -> Result<()> {
    set(GROWTH, Some(extensions.growth()))?;
    let tables = extensions.tables();
    let mut slots = EXTENSION_MAPS.iter().enumerate();
    slots.try_for_each(|(slot, name)| set(name, tables.get(slot).map(|table| table.as_fd())))
}

fn extensions_in(folder: &Path) -> Result<Option<ExtensionMaps>> {
    let pinned =
        EXTENSION_MAPS.iter().map_while(|name| open_if_present(&folder.join(name)).transpose());
    let tables: Vec<_> =
        pinned.map(|map| Ok(BUCKETS.open(map?.as_fd())?.into())).collect::<Result<_>>()?;
    // Without a table, the counts may be of one that a crash kept out of the pin.
    let growth = open_if_present(&folder.join(GROWTH))?.filter(|_| !tables.is_empty());
    Ok(growth.map(|growth| ExtensionMaps { growth, tables }))
}

fn array_of<T: aya::Pod + bytemuck::Pod>(values: &[T]) -> Result<OwnedFd> {
    let array = Array::<MapData, T>::create(values.len() as u32, 0)?;
    let array = array.map().fd().as_fd();
    Table::<u32, T>::open(array)?.set_all((0..).zip(values.iter().copied()))?;
    Ok(array.try_clone_to_owned()?)
}

/// By renaming, so that a crash leaves either the old entry or the new.
fn replace(path: &Path, draft: &str, object: Option<BorrowedFd>) -> Result<()> {
    let Some(object) = object else { return remove_if_present(path) };
    let draft = path.with_file_name(draft);
    remove_if_present(&draft)?;
    let pinned = sys::pin(object, &draft).and_then(|()| fs::rename(&draft, path));
    if pinned.is_err() {
        // A draft would keep a link attached.
        remove_if_present(&draft)?;
    }
    pinned.with_context(|| format!("cannot pin {}", path.display()))
}

fn open_if_present(path: &Path) -> Result<Option<OwnedFd>> {
    match sys::open_pinned(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).with_context(|| format!("cannot open {}", path.display())),
    }
}

fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// The names that belong to links, among whatever else the folder holds.
fn link_entries(folder: &Path) -> Result<Vec<String>> {
    let is_ours = |name: &String| {
        let interface = name.rsplit('-').next().filter(|digits| !digits.is_empty());
        LINK_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && interface.is_some_and(|digits| hex::decode(digits).is_ok())
    };
    let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?.into_iter();
    Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_ours).collect())
}

fn links_in(folder: &Path) -> Result<Vec<PinnedLink>> {
    let open = |name: &str| {
        let Some(link) = open_if_present(&folder.join(name))? else { return Ok(None) };
        let program = open_if_present(&folder.join(format!("program-{name}")))?;
        anyhow::Ok(Some(Hook::inherit(Arc::new(link), program)))
    };
    let mut links = Vec::new();
    for name in link_entries(folder)? {
        let named = name.strip_prefix("link-").and_then(|rest| {
            let (mode, interface) = rest.split_once('-')?;
            Some((mode.parse().ok()?, String::from_utf8(hex::decode(interface).ok()?).ok()?))
        });
        let Some((mode, interface)) = named else { continue };
        let Some(main) = open(&name)? else { continue };
        let mut extras = Extras::new();
        for extra in Extra::ALL {
            extras.extend(open(&entry_name(extra.name(), &interface))?.map(|hook| (extra, hook)));
        }
        links.push(PinnedLink { interface, mode, main, extras });
    }
    Ok(links)
}

/// `None` unless each of them is there.
fn all_in<const N: usize>(folder: &Path, names: [&str; N]) -> Result<Option<[OwnedFd; N]>> {
    let found = names.iter().filter_map(|name| open_if_present(&folder.join(name)).transpose());
    Ok(found.collect::<Result<Vec<_>>>()?.try_into().ok())
}

fn splices_in(folder: &Path) -> Result<Option<SpliceMaps>> {
    Ok(all_in(folder, SPLICE_MAPS)?.map(|[table, issuer]| SpliceMaps { table, issuer }))
}

#[derive(Default)]
pub struct Detached {
    pub interfaces: Vec<String>,
    pub closed_connections: u64,
}

/// Ends pinned enforcement of any layout. An agent that is running sees the layout go, and stops.
pub fn detach(folder: &Path) -> Result<Detached> {
    crate::host::privileges::check()?;
    if !folder.try_exists()? {
        return Ok(Detached::default());
    }
    ensure!(
        statfs(folder)?.filesystem_type() == BPF_FS_MAGIC,
        "{} is not on a bpffs, so it is no pin",
        folder.display()
    );
    // Nothing may keep enforcement from ending.
    let splices = splices_in(folder).and_then(|maps| maps.map(Splices::adopt).transpose());
    let splices =
        splices.inspect_err(|error| log::warn!("spliced connections will hang: {error:#}"));
    let others = [GROWTH, NETWORKS, DRAFT, GROWTH_DRAFT];
    let maps =
        [&MAPS[..], &BESIDE_BUCKETS, &EXTENSION_MAPS, &SPLICE_MAPS, &OPEN_MAPS, &others].concat();
    maps.iter().try_for_each(|name| remove_if_present(&folder.join(name)))?;
    let links = links_in(folder)?;
    let closed_connections = end(&links, splices.ok().flatten().as_ref())?;
    link_entries(folder)?.iter().try_for_each(|name| remove_if_present(&folder.join(name)))?;
    // It stays if it holds something else, or is the bpffs itself.
    let _ = fs::remove_dir(folder);
    Ok(Detached {
        interfaces: links.into_iter().map(|link| link.interface).collect(),
        closed_connections,
    })
}
