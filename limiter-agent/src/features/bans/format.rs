//! The lines of `lists.jsonl`: a header, and then a change on each.
//!
//! The agent writes version 3, and reads all three. Each version only adds fields. Version 2 added
//! `prefixes`, `by`, `ports` and `reason`. Version 3 added `proto`, and the header's [`Epoch`].

use std::{
    io::{self, BufRead, Write},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail, ensure};
use ipnet::IpNet;
use limiter_policy::{Ports, Protocols, Services};
use serde::{Deserialize, Deserializer, Serialize};

use super::entries::{Change, Choice, DEFAULT_OWNER, Edit, End, OwnerEntry, Terms};
use crate::{
    datapath::ListKind,
    host::{boot, json_lines::write_line},
};

const LATEST: u32 = 3;

#[derive(Deserialize, Serialize)]
struct Header {
    limiter_lists_version: u32,
    boot_id: Option<String>,
    booted_unix_ms: Option<i64>,
}

/// The wall time of this boot, in milliseconds since 1970, which turns an [`End`] into a file's time.
///
/// A file holds wall times, since an entry outlasts a reboot. Its header says which boot wrote it, and when
/// that boot began by the same wall clock. So within one boot, a step of the wall clock moves no end.
#[derive(Clone, Copy, Default)]
pub struct Epoch(i64);

impl Epoch {
    pub fn by_wall_clock() -> Self {
        Self(boot::time().as_millisecond())
    }

    /// Whether the wall clock has been stepped since.
    pub fn is_outdated(self) -> bool {
        self.0.abs_diff(Self::by_wall_clock().0) > 1000
    }

    pub fn unix_ms(self, end: End) -> Option<u64> {
        (end != End::NEVER).then(|| end.0.saturating_add(self.0).try_into().unwrap_or(0))
    }

    fn end(self, unix_ms: Option<u64>) -> End {
        let unix_ms = unix_ms.and_then(|ms| i64::try_from(ms).ok());
        unix_ms.map_or(End::NEVER, |ms| End(ms.saturating_sub(self.0)))
    }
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
    proto: Option<Protocols>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

fn present<'a, D: Deserializer<'a>>(input: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(input).map(Some)
}

pub fn write_header(to: impl Write, epoch: Epoch) -> io::Result<()> {
    let boot_id = boot::id().map(String::from);
    write_line(
        to,
        &Header { limiter_lists_version: LATEST, boot_id, booted_unix_ms: Some(epoch.0) },
    )
}

pub fn write_change(
    to: impl Write,
    epoch: Epoch,
    list: ListKind,
    prefixes: &[IpNet],
    edit: &Edit,
) -> io::Result<()> {
    let (prefix, prefixes) = match prefixes {
        &[only] => (Some(only), Vec::new()),
        several => (None, several.to_vec()),
    };
    let (ends_unix_ms, by, ports, proto, reason) = Default::default();
    let bare = Line {
        change: Verb::Remove,
        list,
        prefix,
        prefixes,
        ends_unix_ms,
        by,
        ports,
        proto,
        reason,
    };
    let line = match edit {
        Edit::Add(OwnerEntry { end, terms }) => Line {
            change: Verb::Add,
            ends_unix_ms: Some(epoch.unix_ms(*end)),
            by: (terms.by != DEFAULT_OWNER).then(|| terms.by.clone()),
            ports: terms.services.as_ref().map(|it| it.ports.clone()),
            proto: terms.services.as_ref().and_then(Services::proto),
            reason: terms.reason.clone(),
            ..bare
        },
        Edit::Remove(Choice { by, ports }) => Line { by: by.clone(), ports: ports.clone(), ..bare },
    };
    write_line(to, &line)
}

/// How much of a file is whole.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub epoch: Epoch,
    /// The header is of the latest version, and was written during this boot.
    pub is_of_this_boot: bool,
    pub length: u64,
    pub changes: usize,
    /// A last line was cut off, and so never acknowledged.
    pub is_torn: bool,
}

/// Shows `apply` each change, in constant memory.
pub fn read(mut input: impl BufRead, mut apply: impl FnMut(&Change)) -> Result<Extent> {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line)?;
    let Header { limiter_lists_version: version, boot_id, booted_unix_ms } =
        serde_json::from_slice(&line).map_err(|_| anyhow!("line 1 is damaged"))?;
    ensure!(
        (1..=LATEST).contains(&version),
        "it has format version {version}, and this agent reads versions 1 to {LATEST}"
    );
    let stored = booted_unix_ms.filter(|_| boot_id.as_deref() == boot::id()).map(Epoch);
    // Without the boot's id, a reboot could not be told from a step of the wall clock.
    let epoch = stored.filter(|_| boot_id.is_some()).unwrap_or_else(Epoch::by_wall_clock);
    let mut extent = Extent {
        epoch,
        is_of_this_boot: stored.is_some(),
        length: line.len() as u64,
        ..Extent::default()
    };
    let mut last_terms = Arc::default();
    for number in 2.. {
        line.clear();
        if input.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        match serde_json::from_slice(&line)
            .ok()
            .and_then(|line| parse(line, epoch, &mut last_terms))
        {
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
fn parse(line: Line, epoch: Epoch, last_terms: &mut Arc<Terms>) -> Option<Change> {
    let Line { change, list: kind, prefix, mut prefixes, ends_unix_ms, by, ports, proto, reason } =
        line;
    if proto.is_some() && (ports.is_none() || ends_unix_ms.is_none()) {
        return None;
    }
    prefixes.extend(prefix);
    prefixes.iter_mut().for_each(|prefix| *prefix = prefix.trunc());
    let edit = match (change, ends_unix_ms) {
        (Verb::Add, Some(end)) if ports.is_none() || kind == ListKind::Ban => {
            let by = by.as_deref().unwrap_or(DEFAULT_OWNER);
            let services = ports.map(|ports| Services::new(ports, proto.unwrap_or_default()));
            if (&*last_terms.by, &last_terms.services, &last_terms.reason)
                != (by, &services, &reason)
            {
                *last_terms = Terms { by: by.into(), services, reason }.into();
            }
            Edit::Add(OwnerEntry { end: epoch.end(end), terms: last_terms.clone() })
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
