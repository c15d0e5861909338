//! Adding events. A failure here stops nothing else.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::{
    event::Event,
    stream::Stream,
    writer::{Files, MOST_PREFIXES},
};
use crate::host::{disk, spool::Spool};

/// A clone writes to the same files. The default is a log that is off.
#[derive(Clone, Default)]
pub struct Log {
    sink: Option<Arc<Sink>>,
    /// `None` if the caller of [`Log::add`] does the writing.
    queue: Option<Arc<Spool<(Stream, Event)>>>,
}

struct Sink {
    files: Mutex<Files>,
    /// By stream.
    shares: [u64; Stream::ALL.len()],
    lost: AtomicU64,
    /// Those lost since the last that was written.
    unreported: AtomicU64,
}

impl Log {
    /// The caller must hold the lock on `state_dir`. With no `budget`, what is there stays as it is.
    pub fn for_agent(state_dir: &Path, budget: Option<u64>) -> Self {
        Self::new(Files::for_agent(state_dir, budget))
    }

    /// Likewise, with the budget of the last agent.
    pub fn for_command(state_dir: &Path) -> Self {
        Self::new(Files::for_command(state_dir))
    }

    fn new(files: Option<Files>) -> Self {
        let sink = files.map(|files| Sink {
            shares: Stream::ALL.map(|stream| files.share(stream)),
            files: files.into(),
            lost: 0.into(),
            unreported: 0.into(),
        });
        Self { sink: sink.map(Arc::new), queue: None }
    }

    /// A log that a stalled disk cannot hold up. Some thread must then call [`Log::drain`].
    pub fn queued(self) -> Self {
        Self { queue: self.sink.is_some().then(Arc::default), ..self }
    }

    /// Writes the queued events for ever. It returns at once if the log is off.
    pub fn drain(&self) {
        if let (Some(sink), Some(queue)) = (&self.sink, &self.queue) {
            queue.drain(|(stream, event), _| sink.write(stream, event));
        }
    }

    /// Gives the queued events a last moment.
    pub fn finish(&self) {
        if self.queue.as_ref().is_some_and(|queue| !queue.finish()) {
            log::warn!("the last events are lost, because the disk is stalled");
        }
    }

    /// The most disk that a stream takes. Zero if the log is off.
    pub fn share(&self, stream: Stream) -> u64 {
        self.sink.as_ref().map_or(0, |sink| sink.shares[stream as usize])
    }

    /// How many events could not be written.
    pub fn lost(&self) -> u64 {
        self.sink.as_ref().map_or(0, |sink| sink.lost.load(Relaxed))
    }

    pub fn add(&self, stream: Stream, mut event: Event) {
        let Some(sink) = &self.sink else { return };
        let Some(queue) = &self.queue else { return sink.write(stream, event) };
        event.keep_prefixes(MOST_PREFIXES);
        let bytes = size_of::<Event>() + event.message.len() + size_of_val(&event.prefixes[..]);
        if !queue.push((stream, event), bytes) {
            sink.lose_one(|| "the disk is stalled".into());
        }
    }

    /// For what the agent itself does, or meets.
    pub fn note(&self, event: &str, message: impl Into<String>) {
        self.add(Stream::Agent, Event::new(event, message));
    }

    /// The same, and it goes in the log too.
    pub fn inform(&self, event: &str, message: String) {
        log::info!("{message}");
        self.note(event, message);
    }

    pub fn warn(&self, event: &str, message: String) {
        log::warn!("{message}");
        self.note(event, message);
    }
}

impl Sink {
    fn write(&self, stream: Stream, event: Event) {
        let (mut files, _wait) = (self.files.lock(), disk::Wait::begin());
        if let Err(error) = files.write(stream, event) {
            let folder = files.folder.display();
            self.lose_one(|| {
                format!(
                    "cannot write in {folder}: {error}; free some disk, or set events = \"off\""
                )
            });
        } else if let lost @ 1.. = self.unreported.swap(0, Relaxed) {
            let message = format!("{lost} events before this could not be written");
            files
                .write(Stream::Agent, Event { left_out: Some(lost), ..Event::new("lost", message) })
                .ok();
        }
    }

    fn lose_one(&self, cause: impl FnOnce() -> String) {
        self.lost.fetch_add(1, Relaxed);
        if self.unreported.fetch_add(1, Relaxed) == 0 {
            log::warn!("events are being lost, and limiting goes on: {}", cause());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::MetadataExt};

    use super::*;
    use crate::features::events::{reader::Reader, stream::FOLDER, writer::BLOCK};

    fn read(state_dir: &Path) -> (Vec<String>, u64) {
        let mut reader = Reader::open(state_dir).unwrap();
        let messages = std::iter::from_fn(|| reader.next().unwrap()).map(|event| event.message);
        (messages.collect(), reader.damaged())
    }

    #[test]
    fn a_flood_stays_within_the_budget_and_pushes_out_no_ban() {
        let folder = tempfile::tempdir().unwrap();
        for budget in [1 << 20, 64 << 10] {
            let log = Log::for_agent(folder.path(), Some(budget));
            log.add(Stream::Bans, Event::new("ban", "last night's"));
            for number in 0..20_000 {
                log.add(Stream::Refusals, Event::new("refusing", number.to_string()));
                log.note("reload", "again");
            }
            let files = fs::read_dir(folder.path().join(FOLDER)).unwrap();
            let disk: u64 =
                files.map(|file| file.unwrap().metadata().unwrap().blocks() * 512).sum();
            assert!((budget / 3..=budget - BLOCK).contains(&disk), "{disk} of {budget}");
            let (messages, _) = read(folder.path());
            assert!(messages[0] == "last night's" && messages.contains(&"19999".to_owned()));
        }
    }

    #[test]
    fn a_record_cut_at_any_byte_loses_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let start =
            |message: &str| Log::for_agent(folder.path(), Some(1 << 20)).note("start", message);
        ["first", "torn"].into_iter().for_each(start);
        let path = Stream::Agent.path(&folder.path().join(FOLDER), 1);
        let whole = fs::read_to_string(&path).unwrap();
        for cut in whole.find('\n').unwrap() + 2..whole.len() - 1 {
            fs::write(&path, &whole[..cut]).unwrap();
            assert_eq!(read(folder.path()).0, ["first"]);
            start("next");
            assert_eq!(read(folder.path()), (vec!["first".into(), "next".into()], 1));
        }
    }
}
