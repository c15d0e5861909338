//! Reading the streams as one, in order of time and in constant memory, while they are written.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use super::{
    event::Event,
    stream::{FOLDER, Stream},
};

pub struct Reader {
    folder: PathBuf,
    cursors: [Cursor; Stream::ALL.len()],
}

struct Cursor {
    stream: Stream,
    number: u64,
    file: Option<BufReader<File>>,
    /// The start of a line whose end has not been written yet.
    line: Vec<u8>,
    next: Option<Event>,
    is_at_end: bool,
    damaged: u64,
}

impl Reader {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let folder = state_dir.join(FOLDER);
        folder.read_dir()?;
        let cursor = |stream| {
            let (number, file, line, next, is_at_end, damaged) = Default::default();
            Cursor { stream, number, file, line, next, is_at_end, damaged }
        };
        Ok(Self { folder, cursors: Stream::ALL.map(cursor) })
    }

    /// `None` once there is no more for now. It may be asked again later.
    pub fn next(&mut self) -> io::Result<Option<Event>> {
        for cursor in self.cursors.iter_mut().filter(|it| it.next.is_none() && !it.is_at_end) {
            cursor.next = cursor.read(&self.folder)?;
            cursor.is_at_end = cursor.next.is_none();
        }
        let waiting = self.cursors.iter_mut().filter(|cursor| cursor.next.is_some());
        let earliest = waiting.min_by_key(|cursor| cursor.next.as_ref().map(|event| event.time));
        let event = earliest.and_then(|cursor| cursor.next.take());
        if event.is_none() {
            self.cursors.iter_mut().for_each(|cursor| cursor.is_at_end = false);
        }
        Ok(event)
    }

    /// How many lines it has had to skip.
    pub fn damaged(&self) -> u64 {
        self.cursors.iter().map(|cursor| cursor.damaged).sum()
    }
}

impl Cursor {
    fn read(&mut self, folder: &Path) -> io::Result<Option<Event>> {
        loop {
            if let Some(event) = self.read_in_file()? {
                return Ok(Some(event));
            }
            let later = self.stream.numbers(folder)?.into_iter().find(|&it| it > self.number);
            let Some(later) = later else { return Ok(None) };
            // The writer may have added to this file before it went on to that one.
            if let Some(event) = self.read_in_file()? {
                return Ok(Some(event));
            }
            self.damaged += u64::from(!std::mem::take(&mut self.line).is_empty());
            self.number = later;
            self.file = match File::open(self.stream.path(folder, later)) {
                // It has just made room for another.
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                file => Some(BufReader::with_capacity(1 << 16, file?)),
            };
        }
    }

    fn read_in_file(&mut self) -> io::Result<Option<Event>> {
        let Some(file) = &mut self.file else { return Ok(None) };
        while file.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            let event = serde_json::from_slice(&self.line);
            self.line.clear();
            match event {
                Ok(event) => return Ok(Some(event)),
                Err(_) => self.damaged += 1,
            }
        }
        Ok(None)
    }
}
