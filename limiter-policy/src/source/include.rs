//! The configuration file, joined with the files that it includes.

use std::{
    collections::{BTreeSet, btree_map::Entry},
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use super::{
    bytes::read_text,
    file::{self, Document, LARGEST_CONFIG_MIB},
    section::Item,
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
    let (mut size, mut is_whole) = (text.len(), true);
    let mut seen = BTreeSet::from_iter(path.canonicalize());
    for pattern in std::mem::take(&mut main.patterns) {
        let matches = mistakes.note(matches(&pattern));
        is_whole &= matches.is_some();
        for path in matches.into_iter().flatten() {
            // `*.toml` matches the main file too, and two patterns may match one file.
            if path.canonicalize().is_ok_and(|path| !seen.insert(path)) {
                continue;
            }
            let text = read_text(&path, LARGEST_CONFIG_MIB).map_err(|cause| pattern.error(cause));
            size += text.as_ref().map_or(0, String::len);
            if main.included.len() == MOST_FILES || size as u64 > LARGEST_CONFIG_MIB << 20 {
                let limit = format!("{MOST_FILES} files, of {LARGEST_CONFIG_MIB} MiB in all");
                return Err(pattern.error(format!("that is over the limit of {limit}")));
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

/// In name order. As in a shell, `*` does not match a hidden file, such as an editor's copy.
fn matches(pattern: &Item) -> Result<Vec<PathBuf>, ConfigError> {
    let folder = PathBuf::from(Pattern::escape(&pattern.resolve("").to_string_lossy()));
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let found = glob::glob_with(&folder.join(pattern.text.trim()).to_string_lossy(), options)
        .map_err(|error| {
            pattern.error(format!("{} is not a pattern: {}", quoted(&pattern.text), error.msg))
        })?;
    // One more than the limit may be the main file, and the next is enough to refuse.
    let found = found.take(MOST_FILES + 2).collect::<Result<Vec<_>, _>>();
    let mut found = found.map_err(|error| pattern.error(Printable(&error.to_string())))?;
    found.sort();
    Ok(found)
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
