//! The streams, and the names of their files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub const FOLDER: &str = "events";

#[derive(Clone, Copy, Debug, Eq, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Stream {
    Agent,
    Bans,
    Refusals,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Agent, Self::Bans, Self::Refusals];

    pub fn path(self, folder: &Path, number: u64) -> PathBuf {
        folder.join(format!("{self}-{number:08}.jsonl"))
    }

    /// The numbers of its files, in order.
    pub fn numbers(self, folder: &Path) -> io::Result<Vec<u64>> {
        let (mut numbers, start) = (Vec::new(), format!("{self}-"));
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            let number =
                name.to_str().and_then(|name| name.strip_prefix(&start)?.strip_suffix(".jsonl"));
            numbers.extend(number.and_then(|number| number.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }
}
