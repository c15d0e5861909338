//! Gathering the entries of a list, and the doubts about them.

use ipnet::IpNet;

use super::entry::ListItem;
use crate::{origin::Origin, text::quoted};

pub const MOST_PREFIXES: usize = 4_000_000;

/// Something to say about the text at a byte's offset.
pub struct Remark {
    pub at: usize,
    pub words: String,
}

/// Why a line that loads may not mean what it is taken for.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    Columns,
    CutShort,
    SeveralSets,
    Quotes,
}

/// What has been read so far.
pub struct Collector {
    pub prefixes: Vec<IpNet>,
    pub origins: Vec<Origin>,
    room: usize,
    /// The first of each kind, and how many more there are.
    pub doubts: Vec<(Doubt, Remark, u64)>,
}

impl Collector {
    pub fn with_room(room: usize) -> Self {
        Self { prefixes: Vec::new(), origins: Vec::new(), room, doubts: Vec::new() }
    }

    /// `ends_file` if nothing follows it, not even a line's end.
    pub fn add(&mut self, entry: ListItem, at: usize, ends_file: bool) -> Result<(), Remark> {
        if let Some(prefix) = entry.may_be_cut_short(ends_file) {
            self.doubt(Doubt::CutShort, at, || {
                let (written, meant) = (quoted(&prefix.to_string()), prefix.trunc());
                format!(
                    "{written} is all of {meant}; if the download was cut short, fetch it again"
                )
            });
        }
        entry.add_to(&mut self.prefixes);
        let fits = self.prefixes.len() <= self.room;
        fits.then_some(()).ok_or_else(|| Remark { at, words: over_the_limit() })
    }

    pub fn doubt(&mut self, kind: Doubt, at: usize, words: impl FnOnce() -> String) {
        match self.doubts.iter_mut().find(|(known, ..)| *known == kind) {
            Some((.., more)) => *more += 1,
            None => self.doubts.push((kind, Remark { at, words: words() }, 0)),
        }
    }
}

pub fn over_the_limit() -> String {
    format!("that is over the limit of {MOST_PREFIXES} prefixes in all")
}
