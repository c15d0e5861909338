//! The file that holds bans and allowances: a version line, then one JSON line for each change.
//!
//! A change is appended and synced before it is acknowledged, so its cost does not grow with the
//! list. A last line without its newline was never acknowledged, and is the only damage that a
//! crash can cause.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{datapath::Kind, lock::Lock};

/// Milliseconds since 1970, since an entry outlasts a reboot. `None` is never.
pub type End = Option<u64>;
pub type Entries = BTreeMap<(Kind, IpNet), End>;

const FILE_NAME: &str = "lists.jsonl";
const VERSION: u32 = 1;

/// The file is rewritten once it has this many more lines than twice its entries.
const SLACK: usize = 1000;

#[derive(Deserialize, Serialize)]
struct Header {
    limiter_lists_version: u32,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(tag = "change", rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    Add {
        list: Kind,
        prefix: IpNet,
        #[serde(deserialize_with = "Option::deserialize")]
        ends_unix_ms: End,
    },
    Remove {
        list: Kind,
        prefix: IpNet,
    },
}

impl Change {
    pub fn apply(self, entries: &mut Entries) {
        match self {
            Self::Add { list, prefix, ends_unix_ms } => {
                entries.insert((list, prefix.trunc()), ends_unix_ms)
            }
            Self::Remove { list, prefix } => entries.remove(&(list, prefix.trunc())),
        };
    }
}

/// What a file holds, and how much of it is whole.
#[derive(Default)]
pub struct Contents {
    pub entries: Entries,
    length: u64,
    changes: usize,
}

pub fn read(folder: &Path) -> Result<Contents> {
    let path = folder.join(FILE_NAME);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Contents::default()),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let contents = parse(&bytes).with_context(|| {
        format!(
            "{} was left as it is; mend it, or move it away to start with no bans",
            path.display()
        )
    })?;
    if contents.length < bytes.len() as u64 {
        log::warn!("{}: ignoring a last line that was cut off", path.display());
    }
    Ok(contents)
}

fn parse(bytes: &[u8]) -> Result<Contents> {
    let mut lines = (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n'));
    let header = lines.next().map_or(&[][..], |(_, line)| line);
    let Header { limiter_lists_version: version } =
        serde_json::from_slice(header).map_err(|_| anyhow!("line 1 is damaged"))?;
    ensure!(
        version == VERSION,
        "it has format version {version}, and this agent reads version {VERSION}"
    );
    let mut contents = Contents { length: header.len() as u64, ..Contents::default() };
    for (number, line) in lines {
        match serde_json::from_slice::<Change>(line) {
            Ok(change) => change.apply(&mut contents.entries),
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(_) if !line.ends_with(b"\n") && is_start_of_a_change(line) => break,
            Err(_) => return Err(anyhow!("line {number} is damaged")),
        }
        contents.length += line.len() as u64;
        contents.changes += 1;
    }
    Ok(contents)
}

/// After a power cut, the part that never reached the disk can read as zeros.
fn is_start_of_a_change(line: &[u8]) -> bool {
    let written = &line[..line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    serde_json::from_slice::<Change>(written).map_or_else(|error| error.is_eof(), |_| true)
}

pub struct Journal {
    path: PathBuf,
    /// `None` until the first change, and after a write has failed.
    file: Option<File>,
    length: u64,
    changes: usize,
    _lock: Lock,
}

impl Journal {
    pub fn lock(folder: &Path) -> Result<Lock> {
        let name = folder.display();
        let lock = Lock::on_folder(folder)
            .with_context(|| format!("cannot use {name}; choose a folder with --state-dir"))?;
        lock.with_context(|| {
            format!("another agent is using {name}; give this one its own with --state-dir")
        })
    }

    pub fn new(folder: &Path, lock: Lock, contents: &Contents) -> Self {
        Self {
            path: folder.join(FILE_NAME),
            file: None,
            length: contents.length,
            changes: contents.changes,
            _lock: lock,
        }
    }

    /// `entries` are those before the change. On failure the file still holds just them.
    pub fn record(&mut self, change: Change, entries: &Entries) -> Result<()> {
        let bloated = self.changes > 2 * entries.len() + SLACK;
        // Without room to rewrite the file, there may still be room for one more line.
        let ready = if self.length == 0 || bloated {
            self.rewrite(entries).or_else(|error| (self.length > 0).then_some(()).ok_or(error))
        } else {
            Ok(())
        };
        ready
            .and_then(|()| self.append(change))
            .with_context(|| format!("nothing was changed: cannot write {}", self.path.display()))
    }

    fn append(&mut self, change: Change) -> io::Result<()> {
        let mut line = Vec::new();
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let file = File::options().read(true).write(true).open(&self.path)?;
                file.set_len(self.length)?;
                // An editor may have left the last line whole but unended.
                let mut last = [0];
                file.read_exact_at(&mut last, self.length - 1)?;
                line.extend((last != *b"\n").then_some(b'\n'));
                file
            }
        };
        write_line(&mut line, &change)?;
        if let Err(error) = file.write_all_at(&line, self.length).and_then(|()| file.sync_data()) {
            return file.set_len(self.length).and(Err(error));
        }
        (self.file, self.length, self.changes) =
            (Some(file), self.length + line.len() as u64, self.changes + 1);
        Ok(())
    }

    fn rewrite(&mut self, entries: &Entries) -> io::Result<()> {
        let draft = self.path.with_extension("new");
        let length = write_whole(&draft, entries).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        fs::rename(&draft, &self.path)?;
        (self.file, self.length, self.changes) = (None, length, entries.len());
        File::open(self.path.with_file_name("."))?.sync_all()
    }
}

fn write_whole(path: &Path, entries: &Entries) -> io::Result<u64> {
    let mut file = BufWriter::new(
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?,
    );
    write_line(&mut file, &Header { limiter_lists_version: VERSION })?;
    for (&(list, prefix), &ends_unix_ms) in entries {
        write_line(&mut file, &Change::Add { list, prefix, ends_unix_ms })?;
    }
    let file = file.into_inner()?;
    file.sync_all()?;
    Ok(file.metadata()?.len())
}

fn write_line(mut to: impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut to, value)?;
    to.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// As version 1 is written. Every later release must read it.
    const VERSION_1: &str = r#"{"limiter_lists_version":1}
{"change":"add","list":"ban","prefix":"192.0.2.0/24","ends_unix_ms":null}
{"change":"add","list":"allowance","prefix":"2001:db8::1/128","ends_unix_ms":1800000000000}
{"change":"add","list":"ban","prefix":"192.0.2.7/32","ends_unix_ms":null}
{"change":"remove","list":"ban","prefix":"192.0.2.0/24"}
"#;

    #[test]
    fn version_1_opens_whole() {
        let expected = [
            ((Kind::Ban, "192.0.2.7/32".parse().unwrap()), None),
            ((Kind::Allowance, "2001:db8::1/128".parse().unwrap()), Some(1_800_000_000_000)),
        ];
        assert_eq!(parse(VERSION_1.as_bytes()).unwrap().entries, expected.into());
    }

    #[test]
    fn a_write_cut_at_any_byte_loses_only_itself_and_the_next_goes_after_it() {
        let folder = tempfile::tempdir().unwrap();
        let last_line = VERSION_1.trim_end().rfind('\n').unwrap() + 1;
        let added =
            Change::Add { list: Kind::Ban, prefix: "::/0".parse().unwrap(), ends_unix_ms: None };
        for cut in last_line..VERSION_1.len() {
            fs::write(folder.path().join(FILE_NAME), &VERSION_1[..cut]).unwrap();
            let contents = read(folder.path()).unwrap();
            let before = if cut == VERSION_1.len() - 1 { 2 } else { 3 };
            assert_eq!(contents.entries.len(), before, "cut at {cut}");
            let lock = Journal::lock(folder.path()).unwrap();
            Journal::new(folder.path(), lock, &contents).record(added, &contents.entries).unwrap();
            assert_eq!(read(folder.path()).unwrap().entries.len(), before + 1);
        }
    }

    #[test]
    fn damage_is_named() {
        for (file, cause) in [
            (String::new(), "line 1"),
            (VERSION_1.replace("2001:", "20?1:"), "line 3"),
            (VERSION_1.replacen(r#","ends_unix_ms":null"#, "", 1), "line 2"),
            (format!("{VERSION_1}rubbish"), "line 6"),
            (VERSION_1.replacen(":1}", ":2}", 1), "version 2"),
        ] {
            let error = parse(file.as_bytes()).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_file_of_undone_changes_does_not_grow_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(
            folder.path(),
            Journal::lock(folder.path()).unwrap(),
            &Contents::default(),
        );
        let mut entries = parse(VERSION_1.as_bytes()).unwrap().entries;
        for turn in 0..SLACK as u64 + 100 {
            let change = Change::Add {
                list: Kind::Ban,
                prefix: "::/0".parse().unwrap(),
                ends_unix_ms: Some(turn),
            };
            journal.record(change, &entries).unwrap();
            change.apply(&mut entries);
        }
        let contents = read(folder.path()).unwrap();
        assert!(contents.entries == entries && contents.changes < 200);
    }

    proptest! {
        #[test]
        fn overwritten_bytes_are_refused_or_lose_no_line(edits in vec((0..VERSION_1.len(), any::<u8>()), 1..4)) {
            let mut bytes = VERSION_1.as_bytes().to_vec();
            edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            prop_assert!(parse(&bytes).ok().is_none_or(|contents| contents.changes >= 3));
        }
    }
}
