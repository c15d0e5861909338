//! `list`, which prints a page at a time, so that its memory does not grow with the lists.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::Serialize;

use super::lists::Where;
use crate::{
    daemon::control::{
        Page, Request, folder,
        reports::{ListEntry, Penalties},
    },
    features::bans::ListKind,
};

pub fn run(place: &Where) -> Result<()> {
    let (penalties, folder) = match place.client.ask::<Penalties>(&Request::Penalties) {
        Ok(penalties) => (penalties, None),
        Err(error) => (Penalties::default(), Some(place.fall_back(error)?)),
    };
    let for_each = |kind, visit: &mut dyn FnMut(&ListEntry) -> io::Result<()>| {
        let mut after = None;
        loop {
            let Page { entries, next } = match folder {
                Some(folder) => folder::page(folder, kind, after)?,
                None => place.client.ask(&Request::Page { kind, after })?,
            };
            entries.iter().try_for_each(&mut *visit)?;
            after = next;
            if after.is_none() {
                return anyhow::Ok(());
            }
        }
    };
    let mut out = BufWriter::new(io::stdout().lock());
    if place.output.json {
        for (opening, kind) in
            [("{\n  \"bans\": [", ListKind::Ban), (",\n  \"allowances\": [", ListKind::Allowance)]
        {
            let mut array = Array::open(&mut out, opening);
            for_each(kind, &mut |entry| array.push(entry))?;
            array.close()?;
        }
        let mut array = Array::open(&mut out, ",\n  \"penalties\": [");
        penalties.longest.iter().try_for_each(|penalty| array.push(penalty))?;
        array.close()?;
        writeln!(out, ",\n  \"penalties_left_out\": {}\n}}", penalties.left_out)?;
    } else {
        let mut is_empty = penalties.longest.is_empty();
        for kind in [ListKind::Allowance, ListKind::Ban] {
            for_each(kind, &mut |entry| {
                is_empty = false;
                writeln!(out, "{:<10} {entry}", kind.to_string())
            })?;
        }
        write!(out, "{penalties}{}", if is_empty { "no bans or allowances\n" } else { "" })?;
    }
    out.flush()?;
    if folder.is_some() {
        log::info!("no agent is running, so these apply at its next start");
    }
    Ok(())
}

/// A JSON array that is written as it comes. Its opening waits for the first page, which may fail.
struct Array<W> {
    out: W,
    opening: Option<&'static str>,
}

impl<W: Write> Array<W> {
    fn open(out: W, opening: &'static str) -> Self {
        Self { out, opening: Some(opening) }
    }

    fn push(&mut self, item: &impl Serialize) -> io::Result<()> {
        write!(self.out, "{}\n    ", self.opening.take().unwrap_or(","))?;
        Ok(serde_json::to_writer(&mut self.out, item)?)
    }

    fn close(mut self) -> io::Result<()> {
        write!(self.out, "{}]", self.opening.unwrap_or("\n  "))
    }
}
