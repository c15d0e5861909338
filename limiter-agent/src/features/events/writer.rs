//! Writing the event files, within a budget of disk.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use limiter_policy::DEFAULT_EVENTS;

use super::{
    event::Event,
    stream::{FOLDER, Stream},
};
use crate::host::lock::{make_private_subfolder, open_private};

/// Files take whole blocks.
pub const BLOCK: u64 = 4096;
/// These tell commands that run with no agent what the last one's setting was. The second is empty, and
/// in `state_dir` itself.
const BUDGET_FILE: &str = "budget";
const OFF_FILE: &str = "no-events";
/// The last of a disk is left to the bans.
const LEFT_FREE: u64 = 64 << 10;
const FILES_A_STREAM: u64 = 8;
/// In one event.
pub const MOST_PREFIXES: usize = 1000;

pub struct Files {
    pub folder: PathBuf,
    budget: u64,
    /// By stream. `None` until it is first written, and after a failure.
    rows: [Option<Row>; Stream::ALL.len()],
}

struct Row {
    /// The number and length of each file.
    files: VecDeque<(u64, u64)>,
    last: File,
}

impl Files {
    /// `None` if events are off, which no `budget` means.
    pub fn for_agent(state_dir: &Path, budget: Option<u64>) -> Option<Self> {
        let Some(budget) = budget else {
            append_to(&state_dir.join(OFF_FILE)).ok();
            return None;
        };
        fs::remove_file(state_dir.join(OFF_FILE)).ok();
        let mut files = Self { folder: state_dir.join(FOLDER), budget, rows: Default::default() };
        // The budget may have shrunk. A failure comes up again with the first event.
        for stream in Stream::ALL {
            if stream.numbers(&files.folder).is_ok_and(|numbers| !numbers.is_empty()) {
                files.row(stream, 0).ok();
            }
        }
        Some(files)
    }

    /// With the setting of the last agent.
    pub fn for_command(state_dir: &Path) -> Option<Self> {
        let folder = state_dir.join(FOLDER);
        let budget = fs::read_to_string(folder.join(BUDGET_FILE)).ok();
        let budget = budget.and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT_EVENTS);
        (!state_dir.join(OFF_FILE).exists()).then(|| Self {
            folder,
            budget,
            rows: Default::default(),
        })
    }

    pub fn share(&self, stream: Stream) -> u64 {
        let eighths = match stream {
            Stream::Agent => 1,
            Stream::Bans => 3,
            Stream::Refusals => 4,
        };
        // The folder and the budget's file take a block each.
        (self.budget.saturating_sub(2 * BLOCK) * eighths / 8 / BLOCK).max(1) * BLOCK
    }

    fn longest_file(&self, stream: Stream) -> u64 {
        (self.share(stream) / FILES_A_STREAM / BLOCK).max(1) * BLOCK
    }

    pub fn write(&mut self, stream: Stream, event: Event) -> io::Result<()> {
        self.append(stream, event).inspect_err(|_| self.rows[stream as usize] = None)
    }

    fn append(&mut self, stream: Stream, mut event: Event) -> io::Result<()> {
        // Half of a file may go to prefixes, of which the longest takes 46 bytes.
        event.keep_prefixes((self.longest_file(stream) as usize / 2 / 46).min(MOST_PREFIXES));
        event.message.truncate(event.message.floor_char_boundary(1000));
        let mut line = serde_json::to_vec(&event)?;
        line.push(b'\n');
        let disk = rustix::fs::statvfs(self.folder.parent().unwrap_or(&self.folder))?;
        if disk.f_blocks > 0 && disk.f_bfree * disk.f_frsize < LEFT_FREE {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let row = self.row(stream, line.len() as u64)?;
        row.last.write_all(&line)?;
        row.files.back_mut().into_iter().for_each(|(_, length)| *length += line.len() as u64);
        Ok(())
    }

    /// With room for `more` bytes in its last file.
    fn row(&mut self, stream: Stream, more: u64) -> io::Result<&mut Row> {
        let (share, longest) = (self.share(stream), self.longest_file(stream));
        let mut row = match self.rows[stream as usize].take() {
            Some(row) => row,
            None => self.open(stream)?,
        };
        if let Some(&(number, length)) = row.files.back()
            && length > 0
            && length + more > longest
        {
            row.last = append_to(&stream.path(&self.folder, number + 1))?;
            row.files.push_back((number + 1, 0));
        }
        let disk = |files: &VecDeque<(u64, u64)>| {
            let lengths = files.iter().rev().zip([more].into_iter().chain(std::iter::repeat(0)));
            lengths.map(|(&(_, length), more)| (length + more).next_multiple_of(BLOCK)).sum::<u64>()
        };
        while disk(&row.files) > share && row.files.len() > 1 {
            let oldest = row.files.pop_front().map(|(number, _)| stream.path(&self.folder, number));
            oldest.map_or(Ok(()), fs::remove_file)?;
        }
        Ok(self.rows[stream as usize].insert(row))
    }

    fn open(&self, stream: Stream) -> io::Result<Row> {
        make_private_subfolder(&self.folder)?;
        let budget = self.folder.join(BUDGET_FILE);
        writeln!(
            open_private(&budget, File::options().write(true).truncate(true))?,
            "{}",
            self.budget
        )?;
        let mut numbers = stream.numbers(&self.folder)?;
        let number = numbers.pop().unwrap_or(1);
        let mut last = append_to(&stream.path(&self.folder, number))?;
        // A record that was cut off must not take the next one with it.
        let mut end = *b"\n";
        last.read_at(&mut end, last.metadata()?.len().saturating_sub(1))?;
        if end != *b"\n" {
            last.write_all(b"\n")?;
        }
        let length = |number| Ok((number, fs::metadata(stream.path(&self.folder, number))?.len()));
        let files = numbers.into_iter().chain([number]).map(length).collect::<io::Result<_>>()?;
        Ok(Row { files, last })
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    open_private(path, File::options().read(true).append(true))
}
