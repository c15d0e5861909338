//! One column of a CSV file.

use csv::{ReaderBuilder, StringRecord};

use super::{
    collector::{Collector, Doubt, Remark},
    entry::ListItem,
    text::{is_remark, split, trim},
};
use crate::text::{listed, quoted};

const DELIMITERS: [u8; 4] = *b",\t;|";
/// The header may have titles above it.
const MOST_LINES_TO_HEADER: usize = 4;

struct Header {
    /// Where the rows begin.
    end: usize,
    delimiter: u8,
    column: usize,
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes())
}

/// A space before its quotes leaves them in a cell.
fn bare(cell: &str) -> &str {
    trim(cell).trim_matches('"')
}

fn names(line: &str, delimiter: u8) -> Vec<String> {
    let record = reader(trim(line).trim_start_matches(['#', ';']).trim_start(), delimiter)
        .into_records()
        .next();
    record.iter().flatten().flatten().map(|name| bare(name).to_owned()).collect()
}

fn header(text: &str, field: &str) -> Result<Header, Remark> {
    let rows: Vec<_> =
        split(text).filter(|(_, line)| !is_remark(line)).take(MOST_LINES_TO_HEADER).collect();
    // Some publishers put the header among the comments.
    let comments: Vec<_> = split(text).take_while(|(_, line)| is_remark(line)).take(100).collect();
    for &(at, line) in rows.iter().chain(comments.iter().rev()) {
        for delimiter in DELIMITERS {
            let names = names(line, delimiter).into_iter().enumerate();
            let mut found = names.filter(|(_, name)| name.eq_ignore_ascii_case(field));
            match (found.next(), found.next()) {
                (Some((column, _)), None) => {
                    return Ok(Header { end: at + line.len(), delimiter, column });
                }
                (Some(_), Some(_)) => {
                    return Err(Remark {
                        at,
                        words: format!("two columns are named {}", quoted(field)),
                    });
                }
                (None, _) => {}
            }
        }
    }
    let (at, line) = rows.first().copied().unwrap_or_default();
    let known = DELIMITERS.map(|delimiter| names(line, delimiter)).into_iter().max_by_key(Vec::len);
    let known = listed(known.iter().flatten().take(20).map(|name| quoted(name)), "and");
    Err(Remark { at, words: format!("no column is named {}; this row has {known}", quoted(field)) })
}

pub fn read(text: &str, field: &str, list: &mut Collector) -> Result<(), Remark> {
    let Header { end: start, delimiter, column } = header(text, field)?;
    // Blanks keep the offsets, and a quote in a comment from opening a cell.
    let mut rows = text[start..].to_owned();
    for (at, line) in split(&text[start..]) {
        if trim(line).starts_with('#') || (is_remark(line) && delimiter != b';') {
            rows.replace_range(at..at + line.len(), &"\n".repeat(line.len()));
        }
    }
    let (mut reader, mut record) = (reader(&rows, delimiter), StringRecord::new());
    loop {
        let from = reader.position().byte() as usize;
        let more = reader.read_record(&mut record);
        let written =
            rows[from..reader.position().byte() as usize].trim_start_matches(['\r', '\n']);
        let end = start + reader.position().byte() as usize;
        let at = end - written.len();
        let fault = |words| Remark { at, words };
        if !more.map_err(|error| fault(error.to_string()))? {
            return Ok(());
        }
        if record.as_slice().contains(['\r', '\n']) && written.matches('"').count() % 2 == 1 {
            return Err(fault("a quote opens here, and is not closed".to_owned()));
        }
        let is_another_entry = |cell: &String| {
            ListItem::parse(cell).is_ok() && record.get(column).map(bare) != Some(cell)
        };
        let is_a_row =
            |line: &str| names(line, delimiter).get(column).is_some_and(is_another_entry);
        if split(written).skip(1).any(|(_, line)| !line.is_empty() && is_a_row(line)) {
            list.doubt(Doubt::Quotes, at, || {
                "a quote here makes one cell of what look like further rows".into()
            });
        }
        match record.get(column).map(bare) {
            Some("") => {}
            // Files that were joined each have their header.
            Some(cell) if cell.eq_ignore_ascii_case(field) => {}
            Some(cell) => {
                let ends_file = end == text.len() && written.ends_with(cell);
                list.add(ListItem::parse(cell).map_err(fault)?, at, ends_file)?;
            }
            None if trim(written).is_empty() => {}
            None => return Err(fault(format!("this row ends before {}", quoted(field)))),
        }
    }
}
