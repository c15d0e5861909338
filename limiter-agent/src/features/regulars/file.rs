//! `regulars.jsonl`: a version, and then a source on each line. A later line for a source replaces an earlier one.
//!
//! Changes are appended, so a kill can cut off only the last line.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::host::{disk, json_lines::write_line, lock::open_private};

const VERSION: u32 = 1;
/// The file is rewritten once it has this many more lines than twice its sources.
const SLACK: usize = 1000;

#[derive(Deserialize, Serialize)]
struct Header {
    limiter_regulars_version: u32,
}

#[derive(Deserialize, Serialize)]
pub struct Line {
    pub rule: String,
    pub prefix: IpNet,
    pub first_unix_ms: u64,
    pub last_unix_ms: u64,
    /// False for a source that has not been around for long enough yet.
    pub regular: bool,
}

pub struct RegularsFile {
    path: PathBuf,
    /// `None` if the file has to be written anew.
    lines: Option<usize>,
}

impl RegularsFile {
    /// Shows `take` each line. A file that is damaged is set aside, after the lines that can be read.
    pub fn read(state_dir: &Path, take: impl FnMut(Line)) -> Self {
        let path = state_dir.join("regulars.jsonl");
        let lines = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file
                .map_err(Into::into)
                .and_then(|file| parse(BufReader::new(file), take).map(Some)),
        };
        let lines = lines.unwrap_or_else(|error| {
            // A copy, so that a crash before the next save loses none of the lines that could be read.
            let aside = path.with_added_extension("damaged");
            let moved = fs::copy(&path, &aside).map_or_else(
                |error| format!("cannot set it aside: {error}"),
                |_| format!("it is set aside as {}", aside.display()),
            );
            log::warn!(
                "{}: {error:#}, so the regulars from there on are learned again; {moved}",
                path.display()
            );
            None
        });
        Self { path, lines }
    }

    /// Whether the next save must be [`RegularsFile::rewrite`], when there are this many `sources`.
    pub fn needs_rewrite(&self, sources: usize) -> bool {
        self.lines.is_none_or(|lines| lines > 2 * sources + SLACK)
    }

    pub fn append(&mut self, lines: impl Iterator<Item = Line>) -> Result<()> {
        let before = self.lines.take();
        let append = || {
            let mut file = BufWriter::new(File::options().append(true).open(&self.path)?);
            // A kill may have left the last line whole but unended.
            file.write_all(b"\n")?;
            write(file, lines)
        };
        let written = append();
        let written = written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.lines = before.map(|before| before + written);
        Ok(())
    }

    pub fn rewrite(&mut self, lines: impl Iterator<Item = Line>) -> Result<()> {
        let draft = self.path.with_extension("new");
        let replace = || {
            let mut file =
                BufWriter::new(open_private(&draft, File::options().write(true).truncate(true))?);
            write_line(&mut file, &Header { limiter_regulars_version: VERSION })?;
            let count = write(file, lines)?;
            disk::rename_durably(&draft, &self.path).map(|()| count)
        };
        self.lines = None;
        let written = replace().inspect_err(|_| drop(fs::remove_file(&draft)));
        self.lines =
            Some(written.with_context(|| format!("cannot write {}", self.path.display()))?);
        Ok(())
    }
}

fn parse(input: impl BufRead, mut take: impl FnMut(Line)) -> Result<usize> {
    let mut lines = input.split(b'\n');
    let header = serde_json::from_slice(&lines.next().context("it is empty")??).ok();
    let Header { limiter_regulars_version: version } = header.context("line 1 is damaged")?;
    ensure!(
        version == VERSION,
        "it has format version {version}, and this agent reads version {VERSION}"
    );
    let mut count = 0;
    for (number, line) in (2..).zip(lines) {
        let line = line?;
        if !line.trim_ascii().is_empty() {
            take(
                serde_json::from_slice(&line)
                    .ok()
                    .with_context(|| format!("line {number} is damaged"))?,
            );
            count += 1;
        }
    }
    Ok(count)
}

fn write(mut file: BufWriter<File>, lines: impl Iterator<Item = Line>) -> io::Result<usize> {
    let mut count = 0;
    for line in lines {
        write_line(&mut file, &line)?;
        count += 1;
        if count % 1000 == 0 {
            disk::note_progress();
        }
    }
    file.into_inner()?.sync_data().map(|()| count)
}
