//! The configuration file, joined with the files that it includes.

use std::{
    collections::{BTreeSet, btree_map::Entry},
    path::{Path, PathBuf},
};

use super::{
    bytes::read_text,
    file::{self, Document, LARGEST_CONFIG_MIB},
    section::Item,
    wildcards::{has_wildcard, matches},
};
use crate::{
    error::{ConfigError, Mistakes},
    settings::{Arity, of_agent::OF_AGENT},
    text::{Printable, quoted},
};

const MOST_FILES: usize = 256;

/// Fails, with all of `mistakes`, if a file cannot be read as TOML. Its groups are unknown then, so any rule might
/// look wrong.
pub fn read(path: &Path, mistakes: &mut Mistakes) -> Result<Document, ConfigError> {
    let text = read_text(path, LARGEST_CONFIG_MIB).map_err(ConfigError::new)?;
    let mut main = file::parse(path, &text, mistakes)?;
    if main.is_blank {
        // Likelier to be half saved than to mean "limit nothing".
        let place = format!("{}:1", Printable(&path.to_string_lossy()));
        return Err(ConfigError::at(place, "the file has no settings"));
    }
    let (mut count, mut size, mut is_whole) = (0, text.len(), true);
    let mut seen = BTreeSet::from_iter(path.canonicalize());
    for pattern in std::mem::take(&mut main.patterns) {
        let matches = mistakes.note(find(&pattern, &mut main));
        is_whole &= matches.is_some();
        for path in matches.into_iter().flatten() {
            // `*.toml` matches the main file too, and two patterns may match one file.
            if path.canonicalize().is_ok_and(|path| !seen.insert(path)) {
                continue;
            }
            let text = read_text(&path, LARGEST_CONFIG_MIB).map_err(|cause| pattern.error(cause));
            count += 1;
            size += text.as_ref().map_or(0, String::len);
            if count > MOST_FILES || size as u64 > LARGEST_CONFIG_MIB << 20 {
                let limit = format!("{MOST_FILES} files, of {LARGEST_CONFIG_MIB} MiB in all");
                return Err(pattern.error(format!("that is over the limit of {limit}")));
            }
            if text.as_ref().is_ok_and(String::is_empty) {
                // It may be half saved.
                main.warnings.push(format!("{} is empty", Printable(&path.to_string_lossy())));
            }
            let part = text.and_then(|text| file::parse(&path, &text, mistakes));
            match mistakes.note(part) {
                Some(part) => join(&mut main, part, mistakes),
                None => is_whole = false,
            }
            main.included.push(path);
        }
    }
    if !is_whole {
        mistakes.finish()?;
    }
    Ok(main)
}

/// The files that one item of `include` names.
fn find(item: &Item, main: &mut Document) -> Result<Vec<PathBuf>, ConfigError> {
    let mut files = Vec::new();
    for pattern in item.parts() {
        let found = matches(&item.resolve(""), pattern, &mut main.included)
            .map_err(|cause| item.error(cause))?;
        if found.is_empty() && !has_wildcard(pattern) {
            main.warnings.push(format!("{}: there is no file {}", item.place, quoted(pattern)));
        }
        files.extend(found);
    }
    Ok(files)
}

fn join(main: &mut Document, part: Document, mistakes: &mut Mistakes) {
    if let Some(pattern) = part.patterns.first() {
        mistakes.add(
            pattern.error("an included file cannot include others; move this to the main file"),
        );
    }
    main.rules.extend(part.rules);
    main.agent.unread.extend(part.agent.unread);
    for (title, members) in part.groups {
        match main.groups.iter_mut().find(|(known, _)| known.text == title.text) {
            Some((_, known)) => known.extend(members),
            None => main.groups.push((title, members)),
        }
    }
    for (name, items) in part.agent.items {
        let is_list = OF_AGENT.iter().any(|it| it.name == name && it.arity == Arity::Many);
        match main.agent.items.entry(name) {
            Entry::Vacant(entry) => drop(entry.insert(items)),
            Entry::Occupied(mut entry) if is_list => entry.get_mut().extend(items),
            Entry::Occupied(entry) => {
                mistakes.add(
                    items[0].error(format!("it is set already, at {}", entry.get()[0].line())),
                );
            }
        }
    }
}
