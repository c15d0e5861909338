//! The file that holds bans and allowances.
//!
//! A change is appended and synced before it is acknowledged, so its cost does not grow with the
//! list. A last line without its newline was never acknowledged, and is the only damage that a
//! crash can cause.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use rustix::fs::{FallocateFlags, fallocate};

use super::{
    entries::{Change, Edit, Entries, store},
    format::{self, Epoch, Extent},
};
use crate::{
    datapath::ListKind,
    host::{
        disk,
        lock::{Lock, open_private},
    },
};

const FILE_NAME: &str = "lists.jsonl";
/// The file is rewritten once it has this many more lines than twice its entries.
const SLACK: usize = 1000;
/// A larger change is made by rewriting the file, so that no line is long.
const MOST_IN_A_LINE: usize = 1000;
/// Disk that is kept past the end of the file, for removals when the rest is full. An addition tries
/// for the first, and fails without the second.
const RESERVES: [u64; 2] = [64 << 10, 512];

fn replay(folder: &Path, apply: impl FnMut(&Change)) -> Result<Extent> {
    let path = folder.join(FILE_NAME);
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Extent::default()),
        file => file.with_context(|| format!("cannot read {}", path.display()))?,
    };
    format::read(BufReader::with_capacity(1 << 16, file), apply).with_context(|| {
        format!(
            "{} was left as it is; mend it, or move it away to start with no bans",
            path.display()
        )
    })
}

fn apply(entries: &mut Entries, key: (ListKind, IpNet), edit: &Edit) {
    let held = entries.entry(key).or_default();
    edit.apply(held);
    if held.is_empty() {
        store(entries, key, Default::default());
    }
}

pub fn read(folder: &Path) -> Result<(Entries, Extent)> {
    let mut entries = Entries::new();
    let extent = replay(folder, |Change { kind, prefixes, edit }| {
        prefixes.iter().for_each(|&prefix| apply(&mut entries, (*kind, prefix), edit));
    })?;
    if extent.is_torn {
        log::warn!("{}: ignoring a last line that was cut off", folder.join(FILE_NAME).display());
    }
    Ok((entries, extent))
}

/// Some of the first `most` prefixes of a list that come `after` one, and if there are more, the one
/// from which to go on. It takes no lock, and memory only for those.
pub fn read_page(
    folder: &Path,
    list: ListKind,
    after: Option<IpNet>,
    most: usize,
) -> Result<(Entries, Option<IpNet>)> {
    let (mut entries, mut last) = (Entries::new(), None);
    replay(folder, |Change { kind, prefixes, edit }| {
        for &prefix in prefixes.iter().filter(|&&prefix| *kind == list && Some(prefix) > after) {
            if last.is_none_or(|last| prefix <= last) {
                apply(&mut entries, (list, prefix), edit);
            }
            if entries.len() > most {
                entries.pop_last();
                last = entries.last_key_value().map(|(&(_, prefix), _)| prefix);
            }
        }
    })?;
    Ok((entries, last))
}

pub struct Journal {
    path: PathBuf,
    /// `None` until the first change, and after a write has failed.
    file: Option<File>,
    extent: Extent,
    /// A removal has been made that it lacks.
    pub is_behind: bool,
    _lock: Lock,
}

impl Journal {
    /// `None` if an agent has the folder.
    pub fn lock(folder: &Path) -> Result<Option<Lock>> {
        Lock::on_folder(folder).with_context(|| {
            format!("cannot use {}; choose a folder with --state-dir", folder.display())
        })
    }

    pub fn new(folder: &Path, lock: Lock, extent: Extent) -> Self {
        Self { path: folder.join(FILE_NAME), file: None, extent, is_behind: false, _lock: lock }
    }

    /// `entries` have the change already. On failure the file holds the same entries as before.
    pub fn record(&mut self, change: &Change, entries: &Entries) -> Result<()> {
        let _wait = disk::Wait::begin();
        let is_removal = matches!(change.edit, Edit::Remove(_));
        let can_append = self.extent.length > 0
            && change.prefixes.len() <= MOST_IN_A_LINE
            && (is_removal || !self.is_behind);
        let is_due = self.has_old_header() || self.extent.changes > 2 * entries.len() + SLACK;
        let written = if can_append && !is_due {
            self.append(change)
        } else {
            // Without room to rewrite the file, there may still be room for some more lines.
            match can_append {
                true => self.catch_up(entries).or_else(|_| self.append(change)),
                false => self.rewrite(entries),
            }
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Whether the header is from before an upgrade, a reboot, or a step of the wall clock.
    pub fn has_old_header(&self) -> bool {
        !self.extent.is_of_this_boot || self.extent.epoch.is_outdated()
    }

    /// Rewrites the file, if the disk has room.
    pub fn catch_up(&mut self, entries: &Entries) -> io::Result<()> {
        let _wait = disk::Wait::begin();
        let disk = rustix::fs::statvfs(&self.path)?;
        // Each try would otherwise fill the disk again.
        if disk.f_bfree * disk.f_frsize < self.extent.length.min(100 * entries.len() as u64) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.rewrite(entries)
    }

    fn open(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(&self.path)
    }

    fn append(&mut self, Change { kind, prefixes, edit }: &Change) -> io::Result<()> {
        let (mut line, length) = (Vec::new(), self.extent.length);
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let file = self.open()?;
                // Truncating gives up the reserve, even at the same length.
                if file.metadata()?.len() != length {
                    file.set_len(length)?;
                }
                // An editor may have left the last line whole but unended.
                let mut last = [0];
                file.read_exact_at(&mut last, length - 1)?;
                line.extend((last != *b"\n").then_some(b'\n'));
                file
            }
        };
        format::write_change(&mut line, self.extent.epoch, *kind, prefixes, edit)?;
        if let Edit::Add(_) = edit {
            reserve(&file, length + line.len() as u64)?;
        }
        if let Err(error) = file.write_all_at(&line, length).and_then(|()| file.sync_data()) {
            return file.set_len(length).and(Err(error));
        }
        self.file = Some(file);
        self.extent.length += line.len() as u64;
        self.extent.changes += 1;
        Ok(())
    }

    fn rewrite(&mut self, entries: &Entries) -> io::Result<()> {
        let draft = self.path.with_extension("new");
        let extent = write_whole(&draft, entries).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        fs::rename(&draft, &self.path)?;
        (self.file, self.extent, self.is_behind) = (None, extent, false);
        File::open(self.path.with_file_name("."))?.sync_all()
    }
}

fn reserve(file: &File, end: u64) -> io::Result<()> {
    let keep = |bytes| fallocate(file, FallocateFlags::KEEP_SIZE, end, bytes);
    match keep(RESERVES[0]).or_else(|_| keep(RESERVES[1])) {
        Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
        reserved => Ok(reserved?),
    }
}

fn write_whole(path: &Path, entries: &Entries) -> io::Result<Extent> {
    let mut file = BufWriter::new(open_private(path, File::options().write(true).truncate(true))?);
    let epoch = Epoch::by_wall_clock();
    format::write_header(&mut file, epoch)?;
    for (index, (&(kind, prefix), held)) in entries.iter().enumerate() {
        if index % 1000 == 0 {
            disk::note_progress();
        }
        for entry in held {
            format::write_change(&mut file, epoch, kind, &[prefix], &Edit::Add(entry.clone()))?;
        }
    }
    let file = file.into_inner()?;
    let length = file.metadata()?.len();
    // It must not keep a removal from being stored.
    reserve(&file, length).ok();
    file.sync_all()?;
    Ok(Extent { epoch, is_of_this_boot: true, length, changes: entries.len(), is_torn: false })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use tempfile::TempDir;

    use super::*;
    use crate::features::bans::entries::{End, OwnerEntry, Terms};

    /// As the first release wrote it. Every later release must read it.
    const VERSION_1: &str = r#"{"limiter_lists_version":1}
{"change":"add","list":"ban","prefix":"192.0.2.0/24","ends_unix_ms":null}
{"change":"add","list":"allowance","prefix":"2001:db8::1/128","ends_unix_ms":1800000000000}
{"change":"add","list":"ban","prefix":"192.0.2.7/32","ends_unix_ms":null}
{"change":"remove","list":"ban","prefix":"192.0.2.0/24"}
"#;

    /// Likewise.
    const VERSION_2: &str = r#"{"limiter_lists_version":2}
{"change":"add","list":"ban","prefixes":["192.0.2.1/32","192.0.2.2/32"],"ends_unix_ms":null,"by":"ann","ports":"22,80-90","reason":"scans"}
{"change":"add","list":"ban","prefix":"192.0.2.1/32","ends_unix_ms":5}
{"change":"remove","list":"ban","prefix":"192.0.2.2/32","by":"ann","ports":"22"}
"#;

    /// Likewise, from an earlier boot.
    const VERSION_3: &str = r#"{"limiter_lists_version":3,"boot_id":"5f0c9c3e-0000-4000-8000-000000000000","booted_unix_ms":1790000000000}
{"change":"add","list":"ban","prefix":"192.0.2.1/32","ends_unix_ms":1800000000000,"ports":"22,80","proto":"tcp"}
{"change":"remove","list":"ban","prefix":"192.0.2.1/32","ports":"22"}
"#;

    fn folder_with(text: impl AsRef<[u8]>) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE_NAME), text).unwrap();
        folder
    }

    fn in_words((entries, extent): &(Entries, Extent)) -> Vec<String> {
        let line = |(kind, prefix): &(ListKind, IpNet), OwnerEntry { end, terms }: &OwnerEntry| {
            let ports = terms.services.as_ref().map(ToString::to_string);
            format!(
                "{kind} {prefix} {:?} {} {ports:?} {:?}",
                extent.epoch.unix_ms(*end),
                terms.by,
                terms.reason
            )
        };
        entries.iter().flat_map(|(key, held)| held.iter().map(|entry| line(key, entry))).collect()
    }

    fn record(folder: &Path, changes: impl IntoIterator<Item = (i64, Terms)>) -> Entries {
        let (mut entries, extent) = read(folder).unwrap();
        let mut journal = Journal::new(folder, Journal::lock(folder).unwrap().unwrap(), extent);
        for (end, terms) in changes {
            let edit = Edit::Add(OwnerEntry { end: End(end), terms: terms.into() });
            let change =
                Change { kind: ListKind::Ban, prefixes: vec!["::/0".parse().unwrap()], edit };
            apply(&mut entries, (change.kind, change.prefixes[0]), &change.edit);
            journal.record(&change, &entries).unwrap();
        }
        entries
    }

    #[test]
    fn each_version_opens_whole() {
        let opened = |text| in_words(&read(folder_with(text).path()).unwrap());
        assert_eq!(
            opened(VERSION_1),
            [
                "ban 192.0.2.7/32 None cli None None",
                "allowance 2001:db8::1/128 Some(1800000000000) cli None None"
            ]
        );
        assert_eq!(
            opened(VERSION_2),
            [
                r#"ban 192.0.2.1/32 None ann Some("ports 22 and 80-90") Some("scans")"#,
                "ban 192.0.2.1/32 Some(5) cli None None",
                r#"ban 192.0.2.2/32 None ann Some("ports 80-90") Some("scans")"#,
            ]
        );
        assert_eq!(
            opened(VERSION_3),
            [r#"ban 192.0.2.1/32 Some(1800000000000) cli Some("port 80 over TCP") None"#]
        );
    }

    #[test]
    fn an_older_file_goes_to_the_latest_version_at_its_first_change_and_loses_nothing() {
        for text in [VERSION_1, &VERSION_1.replacen(":1}", ": 1}", 1), VERSION_2, VERSION_3] {
            let folder = folder_with(text);
            let expected = record(folder.path(), [(1, Terms::default())]);
            let (entries, extent) = read(folder.path()).unwrap();
            assert!(extent.is_of_this_boot && entries.len() > 1);
            assert_eq!(entries, expected);
        }
    }

    #[test]
    fn a_write_cut_at_any_byte_loses_only_itself_and_the_next_goes_after_it() {
        let last_line = VERSION_1.trim_end().rfind('\n').unwrap() + 1;
        for cut in last_line..VERSION_1.len() {
            let folder = folder_with(&VERSION_1[..cut]);
            let before = if cut == VERSION_1.len() - 1 { 2 } else { 3 };
            assert_eq!(read(folder.path()).unwrap().0.len(), before, "cut at {cut}");
            record(folder.path(), [(1, Terms::default())]);
            assert_eq!(read(folder.path()).unwrap().0.len(), before + 1);
        }
    }

    #[test]
    fn damage_is_named() {
        for (file, cause) in [
            (String::new(), "line 1"),
            (VERSION_1.replace("2001:", "20?1:"), "line 3"),
            (VERSION_1.replacen(r#","ends_unix_ms":null"#, "", 1), "line 2"),
            (format!("{VERSION_1}rubbish"), "line 6"),
            (VERSION_1.replacen(":1}", ":4}", 1), "version 4"),
        ] {
            let error = format!("{:#}", read(folder_with(file).path()).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_file_of_undone_changes_does_not_grow_for_ever() {
        let folder = folder_with(VERSION_1);
        let expected =
            record(folder.path(), (0..SLACK as i64 + 100).map(|end| (end, Terms::default())));
        let (entries, extent) = read(folder.path()).unwrap();
        assert!(entries == expected && extent.changes < 200);
    }

    proptest! {
        #[test]
        fn overwritten_bytes_are_refused_or_lose_no_line(edits in vec((0..VERSION_1.len(), any::<u8>()), 1..4)) {
            let mut bytes = VERSION_1.as_bytes().to_vec();
            edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            prop_assert!(format::read(&bytes[..], |_| ()).ok().is_none_or(|extent| extent.changes >= 3));
        }

        #[test]
        fn the_pages_together_are_the_whole_list(changes in vec((any::<bool>(), 0..20u8), 0..60)) {
            let line = |&(adds, host): &(bool, u8)| {
                let verb = if adds { r#""add","ends_unix_ms":null"# } else { r#""remove""# };
                format!("{{\"change\":{verb},\"list\":\"ban\",\"prefix\":\"10.0.0.{host}/32\"}}\n")
            };
            let folder = folder_with("{\"limiter_lists_version\":1}\n".to_owned() + &changes.iter().map(line).collect::<String>());
            let (mut paged, mut after) = read_page(folder.path(), ListKind::Ban, None, 3).unwrap();
            while after.is_some() {
                let (page, next) = read_page(folder.path(), ListKind::Ban, after, 3).unwrap();
                paged.extend(page);
                after = next;
            }
            prop_assert_eq!(paged, read(folder.path()).unwrap().0);
        }
    }
}
