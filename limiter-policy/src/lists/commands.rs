//! The lines of other programs' lists.

use smallvec::SmallVec;

use super::entry::ListItem;
use crate::{text::quoted, values::Parsed};

pub type Entries = SmallVec<[ListItem; 1]>;

/// `has_ended` is set by `allow all`, after which nginx reads no further.
pub fn nginx(body: &str, has_ended: &mut bool) -> Parsed<Entries> {
    let mut entries = Entries::new();
    for directive in body.split(';').map(str::trim).filter(|directive| !directive.is_empty()) {
        let words = directive.split_once(char::is_whitespace);
        match words.map(|(verb, entry)| (verb, entry.trim().trim_matches('"'))) {
            _ if *has_ended => return Err("nginx would ignore this, after `allow all`".to_owned()),
            Some(("allow", "all")) => *has_ended = true,
            Some(("deny", entry)) if entry != "all" => entries.push(ListItem::parse(entry)?),
            _ => {
                return Err(format!(
                    "{} is not `deny PREFIX;`, and a list has no order or exceptions; use the setting allow for those",
                    quoted(directive)
                ));
            }
        }
    }
    Ok(entries)
}

/// `body` is `create` or `add`, a set's name, and more.
pub fn ipset(body: &str) -> Parsed<Entries> {
    // A comment is in quotes.
    let mut words = body.split('"').step_by(2).flat_map(str::split_whitespace);
    let (command, subject) = (words.next(), words.nth(1).unwrap_or_default());
    if let Some(option) = words.find(|word| ["nomatch", "netmask", "bitmask"].contains(word)) {
        return Err(format!(
            "{option} changes what the set's entries mean, which a list cannot do"
        ));
    }
    match command {
        Some("add") => ListItem::parse(subject).map(|entry| [entry].into()),
        _ if ["hash:ip", "hash:net", "bitmap:ip"].contains(&subject) => Ok(Entries::new()),
        _ => Err(format!("a set of type {} holds more than addresses", quoted(subject))),
    }
}
