//! Reading a capture that the user has named, with a progress bar.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressBarIter, ProgressFinish, ProgressStyle};
use limiter_policy::text::quoted;

use crate::offline::replay::{Capture, Record};

pub struct Input {
    capture: Capture<ProgressBarIter<Box<dyn Read>>>,
    progress: ProgressBar,
    unreadable: String,
}

impl Input {
    /// indicatif draws only if standard error is a terminal.
    pub fn open(path: &Path, shows_progress: bool) -> Result<Self> {
        let unreadable = format!("cannot read {}", quoted(&path.to_string_lossy()));
        let (input, length) = open(path).context(unreadable.clone())?;
        let (bar, template) = match length {
            _ if !shows_progress => (ProgressBar::hidden(), ""),
            Some(length) => (ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes}, {eta}"),
            None => (ProgressBar::new_spinner(), "{spinner} {bytes}"),
        };
        let progress = bar
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear);
        let capture = Capture::open(progress.wrap_read(input)).context(unreadable.clone())?;
        Ok(Self { capture, progress, unreadable })
    }

    /// Until `visit` returns false. Returns whether the capture was cut off.
    pub fn for_each(mut self, mut visit: impl FnMut(&Record) -> Result<bool>) -> Result<bool> {
        while let Some(record) =
            self.capture.next_record().with_context(|| self.unreadable.clone())?
        {
            if !visit(record)? {
                break;
            }
        }
        self.progress.finish_and_clear();
        Ok(self.capture.is_cut_off())
    }
}

/// With the length, if it is known.
fn open(path: &Path) -> io::Result<(Box<dyn Read>, Option<u64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
}
