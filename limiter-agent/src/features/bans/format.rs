//! The lines of `lists.jsonl`: a version, and then a change on each.
//!
//! The agent writes version 2, and also reads version 1. Version 2 only adds fields (`prefixes`, `by`,
//! `ports` and `reason`), so each line of version 1 is a valid line of version 2.

use std::{
    fs::File,
    io::{self, BufRead, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use anyhow::{Result, anyhow, bail, ensure};
use ipnet::IpNet;
use limiter_policy::Ports;
use serde::{Deserialize, Deserializer, Serialize};

use super::entries::{Change, Choice, DEFAULT_OWNER, Edit, End, OwnerEntry, Terms};
use crate::datapath::ListKind;

pub const LATEST: u32 = 2;

#[derive(Deserialize, Serialize)]
struct Header {
    limiter_lists_version: u32,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    Add,
    Remove,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Line {
    change: Verb,
    list: ListKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix: Option<IpNet>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    prefixes: Vec<IpNet>,
    /// An addition must have it, even if it is null.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    ends_unix_ms: Option<Option<u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ports: Option<Ports>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

fn present<'a, D: Deserializer<'a>>(input: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(input).map(Some)
}

pub fn write_header(to: impl Write) -> io::Result<()> {
    write_line(to, &Header { limiter_lists_version: LATEST })
}

/// Turns a file of version 1 into version 2 by changing one byte, which needs no free disk. It fails
/// if someone has reformatted the first line.
pub fn upgrade_in_place(file: &File) -> io::Result<()> {
    const OLD: &[u8] = br#"{"limiter_lists_version":1}"#;
    let mut header = [0; OLD.len()];
    file.read_exact_at(&mut header, 0)?;
    if header != OLD {
        return Err(io::ErrorKind::InvalidData.into());
    }
    file.write_all_at(b"2", OLD.len() as u64 - 2)?;
    file.sync_data()
}

pub fn write_change(
    to: impl Write,
    list: ListKind,
    prefixes: &[IpNet],
    edit: &Edit,
) -> io::Result<()> {
    let (prefix, prefixes) = match prefixes {
        &[only] => (Some(only), Vec::new()),
        several => (None, several.to_vec()),
    };
    let (change, ends_unix_ms, by, ports, reason) = match edit {
        Edit::Add(OwnerEntry { end, terms }) => {
            let by = (terms.by != DEFAULT_OWNER).then(|| terms.by.clone());
            (Verb::Add, Some(end.unix_ms()), by, terms.ports.clone(), terms.reason.clone())
        }
        Edit::Remove(Choice { by, ports }) => (Verb::Remove, None, by.clone(), ports.clone(), None),
    };
    write_line(to, &Line { change, list, prefix, prefixes, ends_unix_ms, by, ports, reason })
}

fn write_line(mut to: impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut to, value)?;
    to.write_all(b"\n")
}

/// How much of a file is whole.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub version: u32,
    pub length: u64,
    pub changes: usize,
    /// A last line was cut off, and so never acknowledged.
    pub is_torn: bool,
}

/// Shows `apply` each change, in constant memory.
pub fn read(mut input: impl BufRead, mut apply: impl FnMut(&Change)) -> Result<Extent> {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line)?;
    let Header { limiter_lists_version: version } =
        serde_json::from_slice(&line).map_err(|_| anyhow!("line 1 is damaged"))?;
    ensure!(
        (1..=LATEST).contains(&version),
        "it has format version {version}, and this agent reads versions 1 and {LATEST}"
    );
    let mut extent = Extent { version, length: line.len() as u64, ..Extent::default() };
    let mut last_terms = Arc::default();
    for number in 2.. {
        line.clear();
        if input.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        match serde_json::from_slice(&line).ok().and_then(|line| parse(line, &mut last_terms)) {
            Some(change) => apply(&change),
            None if line.trim_ascii().is_empty() => {}
            None if !line.ends_with(b"\n") && is_start_of_a_change(&line) => {
                return Ok(Extent { is_torn: true, ..extent });
            }
            None => bail!("line {number} is damaged"),
        }
        extent.length += line.len() as u64;
        extent.changes += 1;
    }
    Ok(extent)
}

/// A run of lines with the same terms shares one copy of them.
fn parse(line: Line, last_terms: &mut Arc<Terms>) -> Option<Change> {
    let Line { change, list: kind, prefix, mut prefixes, ends_unix_ms, by, ports, reason } = line;
    prefixes.extend(prefix);
    prefixes.iter_mut().for_each(|prefix| *prefix = prefix.trunc());
    let edit = match (change, ends_unix_ms) {
        (Verb::Add, Some(end)) if ports.is_none() || kind == ListKind::Ban => {
            let by = by.as_deref().unwrap_or(DEFAULT_OWNER);
            if (&*last_terms.by, &last_terms.ports, &last_terms.reason) != (by, &ports, &reason) {
                *last_terms = Terms { by: by.into(), ports, reason }.into();
            }
            Edit::Add(OwnerEntry { end: end.map_or(End::NEVER, End), terms: last_terms.clone() })
        }
        (Verb::Remove, None) => Edit::Remove(Choice { by, ports }),
        _ => return None,
    };
    (!prefixes.is_empty()).then_some(Change { kind, prefixes, edit })
}

/// After a power cut, the part that never reached the disk can read as zeros.
fn is_start_of_a_change(line: &[u8]) -> bool {
    let written = &line[..line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    serde_json::from_slice::<Line>(written).map_or_else(|error| error.is_eof(), |_| true)
}
