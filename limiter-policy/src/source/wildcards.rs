//! Finding the files that a pattern such as `conf.d/*.toml` matches.
//!
//! The glob crate's own walk takes a folder that it may not enter for an empty one, and so would leave rules out in
//! silence. It also cannot take a name that is not UTF-8. So the crate only compares names here.

use std::{
    fs,
    io::{
        self,
        ErrorKind::{NotADirectory, NotFound},
    },
    path::{Path, PathBuf},
};

use glob::Pattern;

use crate::{
    text::{Printable, quoted},
    values::Parsed,
};

/// So that a pattern such as `/*/*/*/*` is refused quickly.
const MOST_PATHS: usize = 10_000;

pub fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// In name order. `pattern` starts from `folder`. Each folder that is read is added to `folders`.
pub fn matches(folder: &Path, pattern: &str, folders: &mut Vec<PathBuf>) -> Parsed<Vec<PathBuf>> {
    if pattern.contains(['{', '\\']) || pattern.contains("**") {
        return Err(format!(
            "{} is not a pattern: write / between folders, and only *, ? and [a-z] as wildcards",
            quoted(pattern)
        ));
    }
    let mut paths = vec![folder.to_owned()];
    for part in Path::new(pattern).iter().map(|part| part.to_string_lossy()) {
        if !has_wildcard(&part) {
            paths.iter_mut().for_each(|path| path.push(&*part));
            continue;
        }
        let names = Pattern::new(&part)
            .map_err(|error| format!("{} is not a pattern: {}", quoted(pattern), error.msg))?;
        // As in a shell, `*` does not match a hidden file, such as an editor's copy.
        let fits =
            |name: &str| names.matches(name) && (part.starts_with('.') || !name.starts_with('.'));
        for folder in std::mem::take(&mut paths) {
            let entries = fs::read_dir(Path::new(".").join(&folder))
                .and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let names = unless_absent(entries, &folder)?
                .into_iter()
                .flatten()
                .map(|entry| entry.file_name());
            paths.extend(
                names.filter(|name| fits(&name.to_string_lossy())).map(|name| folder.join(name)),
            );
            folders.push(folder);
            if paths.len() > MOST_PATHS {
                return Err(format!("{} matches over {MOST_PATHS} paths", quoted(pattern)));
            }
        }
    }
    paths.sort();
    let present = |path: PathBuf| Ok(unless_absent(path.symlink_metadata(), &path)?.map(|_| path));
    paths.into_iter().filter_map(|path| present(path).transpose()).collect()
}

fn unless_absent<T>(result: io::Result<T>, path: &Path) -> Parsed<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(format!("cannot read {}: {error}", Printable(&path.to_string_lossy()))),
    }
}
