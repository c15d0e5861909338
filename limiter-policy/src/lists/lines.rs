//! A list with an entry on each line: bare, in [`columns`], or in another program's [`commands`].

use ipnet::IpNet;

use super::{
    collector::{Collector, Doubt, Remark},
    columns::{self, Row},
    commands::{self, Entries},
    entry::{ListItem, address, as_written},
    text::{split, trim},
};
use crate::{origin::Origin, text::quoted, values::Parsed};

const MOST_TITLES: usize = 3;

#[derive(Default)]
struct Reader<'a> {
    /// What would be wrong with each line that was taken for a title.
    titles: Vec<Remark>,
    has_begun: bool,
    /// A header says that two addresses on a line are two hosts.
    has_two_hosts: bool,
    ipset: Option<&'a str>,
    nginx_has_ended: bool,
    numbers: Numbers,
}

/// The numbers that follow bare addresses. Only all together show whether they are sizes or counts.
#[derive(Default)]
struct Numbers {
    count: u64,
    /// Those that fit their address as a prefix's size.
    fitting: u64,
    first_fitting: Option<Remark>,
    /// Some could be no usual length.
    has_others: bool,
}

pub fn read(text: &str, list: &mut Collector) -> Result<(), Remark> {
    let (mut reader, mut heading) = (Reader::default(), None);
    for (at, line) in split(text) {
        reader.has_two_hosts |= !reader.has_begun && names_two_hosts(line);
        let body = trim(line.split('#').next().unwrap_or_default());
        if body.starts_with(';') || body.chars().all(|it| it == ',' || it.is_whitespace()) {
            continue;
        }
        // With a space, as in `Country: DE`, it is the title of a downloaded list.
        if let Some(origin) = Origin::parse(body).filter(|_| !body.contains(char::is_whitespace)) {
            if !reader.has_begun && body.starts_with(char::is_uppercase) {
                heading = Some((at, body, origin));
            } else {
                list.origins.push(origin.map_err(|words| Remark { at, words })?);
            }
            reader.has_begun = true;
            continue;
        }
        let ends_file =
            at + line.len() == text.len() && line.ends_with(|it: char| it.is_ascii_digit());
        match reader.line(body, at, list) {
            Ok(entries) => {
                entries.into_iter().try_for_each(|entry| list.add(entry, at, ends_file))?;
                reader.has_begun = true;
            }
            Err(words) => reader.take_for_title(body, Remark { at, words })?,
        }
    }
    // `ASN:13335` above nothing but prefixes is their title too.
    match heading {
        Some((at, title, _)) if list.origins.is_empty() && !list.prefixes.is_empty() => {
            let words = || {
                format!(
                    "{} is read as a title; write it in lower case to list all its addresses",
                    quoted(title)
                )
            };
            list.doubt(Doubt::Columns, at, words);
        }
        Some((at, _, origin)) => list.origins.push(origin.map_err(|words| Remark { at, words })?),
        None => {}
    }
    let Numbers { count, fitting, first_fitting, has_others } = reader.numbers;
    match (reader.titles.into_iter().next(), first_fitting) {
        // Likelier a server's error than a list with a title and nothing else.
        (Some(title), _) if !reader.has_begun => return Err(title),
        (_, Some(remark)) if 2 * fitting > count => return Err(remark),
        (_, Some(Remark { at, words })) if !has_others => list.doubt(Doubt::Columns, at, || words),
        _ => {}
    }
    Ok(())
}

fn names_two_hosts(header: &str) -> bool {
    let header = trim(header).trim_start_matches(['#', ';']).to_lowercase();
    let mut names = columns::split(&header);
    let mut next_is = |words: [&str; 3]| {
        names.next().is_some_and(|name| words.iter().any(|it| name.contains(it)))
    };
    next_is(["src", "source", "client"]) && next_is(["dst", "dest", "server"])
}

impl<'a> Reader<'a> {
    fn line(&mut self, body: &'a str, at: usize, list: &mut Collector) -> Parsed<Entries> {
        let (head, tail) = body.split_once(';').unwrap_or((body, ""));
        if let Some(prefix) = as_written(trim(head)) {
            let (entry, doubt) = self.before_semicolon(prefix, (head, tail), body);
            if let Some(doubt) = doubt {
                let read = || format!("{doubt}; it is read as {} alone", quoted(trim(head)));
                list.doubt(Doubt::Columns, at, read);
            }
            return Ok([entry].into());
        }
        let mut words = body.split_whitespace();
        match (words.next(), words.next()) {
            (Some("deny" | "allow"), Some(_)) if body.contains(';') => {
                commands::nginx(body, &mut self.nginx_has_ended)
            }
            (Some("create" | "add"), Some(set)) => {
                if self.ipset.replace(set).is_some_and(|earlier| earlier != set) {
                    list.doubt(Doubt::SeveralSets, at, || {
                        "another set begins, and all are read as one; for one, use `ipset save NAME`".into()
                    });
                }
                commands::ipset(body)
            }
            _ => {
                let is_comment = head.ends_with(char::is_whitespace);
                let row = self.row(if is_comment { head } else { body })?;
                self.numbers.note(&row, at);
                Ok([row.entry].into())
            }
        }
    }

    fn row(&self, line: &str) -> Parsed<Row> {
        match columns::read(line)? {
            Row { entry: ListItem::Range(first, last), is_pair: true, .. }
                if self.has_two_hosts =>
            {
                Err(columns::or_two_addresses(first, last))
            }
            row => Ok(row),
        }
    }

    /// What follows a `;` is a comment, unless it is plainly the end of a range. Such a line has always
    /// loaded, so a doubt about it is only a warning.
    fn before_semicolon(
        &self,
        prefix: IpNet,
        (head, tail): (&str, &str),
        body: &str,
    ) -> (ListItem, Option<String>) {
        let (alone, next) = (ListItem::Prefix(prefix), columns::split(tail).next());
        let Some(next) = next.filter(|next| columns::is_like_an_address(next)) else {
            return (alone, None);
        };
        let is_comment = head.ends_with(char::is_whitespace);
        let doubt = match self.row(body) {
            Ok(Row { entry, is_pair: true, .. }) if !is_comment => return (entry, None),
            Ok(Row { is_pair: true, .. }) => Some(format!(
                "this could be {0} with a comment, or the range {0}-{next}",
                prefix.addr()
            )),
            Ok(row) => as_prefix(&row).filter(|&wider| wider != prefix).map(or_prefix),
            Err(doubt) => Some(doubt).filter(|_| !is_comment),
        };
        (alone, doubt)
    }

    fn take_for_title(&mut self, body: &str, mut fault: Remark) -> Result<(), Remark> {
        let mut columns = columns::split(body);
        let (first, second) = (columns.next().unwrap_or_default(), columns.next());
        let is_command = ["deny", "allow", "create", "add"].contains(&first);
        let is_entry = |column| ListItem::parse(column).is_ok();
        if !is_command && !is_entry(first) && columns::split(body).any(is_entry) {
            fault.words +=
                "; if this is a table, name the column that holds the prefixes, as @FILE#FIELD";
        }
        let is_like_an_entry = columns::is_like_an_address(first)
            || first.contains('.') && (second.is_none() || first.starts_with(char::is_numeric));
        if self.has_begun
            || is_command
            || is_like_an_entry
            || hides_an_address(body)
            || body.starts_with('<')
        {
            return Err(fault);
        }
        self.titles.push(fault);
        if self.titles.len() > MOST_TITLES { Err(self.titles.swap_remove(0)) } else { Ok(()) }
    }
}

fn hides_an_address(text: &str) -> bool {
    let mut v4 = text.split(|it: char| !(it.is_ascii_digit() || it == '.'));
    let mut v6 = text.split(|it: char| !(it.is_ascii_hexdigit() || it == ':'));
    v4.any(|word| word.split('.').filter(|part| !part.is_empty()).count() == 4)
        || v6.any(|word| word.contains("::") || address(word).is_some())
}

impl Numbers {
    fn note(&mut self, row: &Row, at: usize) {
        let Some(number) = row.number else { return };
        self.count += 1;
        self.has_others |= !(8..=128).contains(&number);
        let Some(prefix) = as_prefix(row) else { return };
        self.fitting += 1;
        if self.first_fitting.is_none() && prefix.prefix_len() < prefix.max_prefix_len() {
            self.first_fitting = Some(Remark { at, words: or_prefix(prefix) });
        }
    }
}

/// If the row's number could be the length of a prefix that starts at its address, or its addresses.
fn as_prefix(row: &Row) -> Option<IpNet> {
    let ListItem::Prefix(address) = row.entry else { return None };
    let length = match row.number? {
        count @ 256.. if count.is_power_of_two() && address.addr().is_ipv4() => {
            32u32.checked_sub(count.ilog2())?.into()
        }
        length => length,
    };
    let prefix = IpNet::new(address.addr(), length.try_into().ok()?).ok()?;
    (prefix == prefix.trunc()).then_some(prefix)
}

fn or_prefix(prefix: IpNet) -> String {
    format!(
        "this could be the address {} with a number, or may mean the prefix {prefix}; write one of those",
        prefix.addr()
    )
}
