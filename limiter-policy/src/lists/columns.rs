//! What a line means whose entry comes first, perhaps with more behind it.

use std::{borrow::Cow, net::IpAddr};

use super::entry::{DASHES, ListItem, address, as_written};
use crate::values::Parsed;

const DIVIDERS: [char; 3] = [',', ';', '|'];

pub struct Row {
    pub entry: ListItem,
    /// The entry is a range, from two columns.
    pub is_pair: bool,
    /// The number after a bare address: a count, a port, or the size of a prefix.
    pub number: Option<u64>,
}

impl From<ListItem> for Row {
    fn from(entry: ListItem) -> Self {
        Self { entry, is_pair: false, number: None }
    }
}

/// A cell that is empty is a column too.
pub fn split(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(DIVIDERS).flat_map(|cell| {
        let mut words = cell.split_whitespace();
        [words.next().unwrap_or_default()].into_iter().chain(words)
    });
    words.map(|column| column.trim_matches('"'))
}

/// Whether someone may have meant it for an address, or a part of one.
pub fn is_like_an_address(column: &str) -> bool {
    let is_made_of = |allowed: fn(char) -> bool| !column.is_empty() && column.chars().all(allowed);
    is_made_of(|it| it.is_ascii_digit() || it == '.' || it == '/')
        || (column.matches(':').count() >= 2
            && is_made_of(|it| it.is_ascii_hexdigit() || matches!(it, ':' | '.' | '/')))
}

/// Tables pad every part to three digits. Other leading zeros could mean octal, and stay an error.
fn unpadded(column: &str) -> Cow<'_, str> {
    let is_padded = |end: &str| {
        end.len() == 15 && end.split('.').all(|part| part.len() == 3 && part.parse::<u8>().is_ok())
    };
    if !column.split('-').all(is_padded) {
        return column.into();
    }
    let plain = |end: &str| {
        Vec::from_iter(end.split('.').flat_map(str::parse::<u8>).map(|part| part.to_string()))
            .join(".")
    };
    Vec::from_iter(column.split('-').map(plain)).join("-").into()
}

pub fn read(line: &str) -> Parsed<Row> {
    let mut columns = split(line);
    let [first, second, third] =
        &std::array::from_fn(|_| unpadded(columns.next().unwrap_or_default()));
    let is_number = |column: &str| column.parse::<u64>().is_ok();
    // However the spaces fall around a range's dash. In `A - 15 attempts` it is not one.
    let last = match second.strip_prefix(DASHES) {
        Some("") if is_number(third) && columns.next().is_some() => None,
        Some("") => Some(&**third),
        None if first.ends_with(DASHES) => Some(&**second),
        last => last,
    };
    if let Some(last) = last.filter(|last| is_like_an_address(last)) {
        return ListItem::parse(&format!("{}-{last}", first.trim_end_matches(DASHES)))
            .map(Row::from);
    }
    let entry = ListItem::parse(first)?;
    let alone_with = |entry: ListItem, column| match as_written(column) {
        Some(other) if !entry.covers(other) => Err(format!(
            "{column} could be another entry, or a note on {first}; give each entry a line, or name a column as @FILE#FIELD"
        )),
        _ => Ok(entry),
    };
    match (address(first), address(second)) {
        (Some(first), Some(last)) => {
            Ok(Row { is_pair: true, ..alone_with(pair(first, last)?, third)?.into() })
        }
        (Some(own), None) if as_written(second).is_none_or(|network| network.contains(&own)) => {
            check_notes(own, second, third)?;
            Ok(Row { number: second.parse().ok(), ..entry.into() })
        }
        _ => alone_with(entry, second).map(Row::from),
    }
}

/// Whether the two columns after a bare address could be a part of the entry.
fn check_notes(own: IpAddr, second: &str, third: &str) -> Parsed<()> {
    let is_joiner = ["to", "mask", "netmask"].iter().any(|word| second.eq_ignore_ascii_case(word))
        || !(second.is_empty() || second.contains(char::is_alphanumeric));
    let is_length =
        second.strip_prefix('/').is_some_and(|rest| rest.chars().all(|it| it.is_ascii_digit()));
    let is_most_of_an_address =
        second.split('.').count() == 3 && second.split('.').all(|it| it.parse::<u8>().is_ok());
    let is_name = second.contains(char::is_alphabetic)
        && (second.contains('.') || second.contains("localhost"));
    if is_length || is_most_of_an_address || (is_joiner && address(third).is_some()) {
        Err(format!(
            "this could be {own} alone, or the start of a wider entry; write A/LENGTH or A-B"
        ))
    } else if is_name && (own.is_unspecified() || own.is_loopback()) {
        Err("this is a hosts file, which lists names; use a list of addresses".to_owned())
    } else {
        Ok(())
    }
}

/// Two addresses in columns are a range, unless they look more like something else.
fn pair(first: IpAddr, second: IpAddr) -> Parsed<ListItem> {
    let mask =
        ipnet::ip_mask_to_prefix(second).ok().filter(|&length| length >= 8 && second.is_ipv4());
    // A table of countries ends with a range up to the last address.
    let can_be_masked = matches!(first, IpAddr::V4(first) if first.octets()[0] < 224);
    if let Some(length) = mask.filter(|_| can_be_masked) {
        return Err(format!(
            "this could be the prefix {first}/{length}, or the range {first}-{second}; write it as one of those"
        ));
    }
    // The wider a range is, the more of its ends are the edges of networks.
    let (span, edges, [small, vast]) = match (first, second) {
        (IpAddr::V4(first), IpAddr::V4(last)) => {
            let (first, last) = (first.to_bits(), last.to_bits());
            (
                first.abs_diff(last).into(),
                [first as u8 == 0, last as u8 == u8::MAX],
                [1 << 16, 1 << 22],
            )
        }
        (IpAddr::V6(first), IpAddr::V6(last)) => {
            let (first, last) = (first.to_bits(), last.to_bits());
            (first.abs_diff(last), [first as u64 == 0, last as u64 == u64::MAX], [1 << 64, 1 << 96])
        }
        _ => (0, [false; 2], [0; 2]),
    };
    let is_plausible = span < small || (span < vast && edges.contains(&true)) || edges == [true; 2];
    ListItem::range(first, second)
        .ok()
        .filter(|_| is_plausible)
        .ok_or_else(|| or_two_addresses(first, second))
}

pub fn or_two_addresses(first: IpAddr, second: IpAddr) -> String {
    format!(
        "this could be two addresses, or a range from {first} to {second}; give each a line, write A-B, \
         or name a column as @FILE#FIELD"
    )
}
