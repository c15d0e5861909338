//! Settings as text, each with the place where it was written.

use std::{
    collections::BTreeMap,
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    error::ConfigError,
    keys::Key,
    values::{self, Parsed},
};

#[derive(Clone, Debug)]
pub struct Item {
    pub text: String,
    /// `--rate`, or `limiter.toml:7: rate`.
    pub place: String,
    /// The file that it is in.
    pub file: Option<Arc<Path>>,
}

impl Item {
    /// The values between its commas.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.text.split(',').map(str::trim).filter(|text| !text.is_empty())
    }

    /// A relative path in a file starts from that file's folder.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(path)
    }

    pub fn error(&self, cause: impl Display) -> ConfigError {
        ConfigError::at(&self.place, cause)
    }
}

/// One rule's settings, or the agent's.
#[derive(Clone, Debug, Default)]
pub struct Section {
    /// Where it starts in a file. `None` for flags.
    pub place: Option<String>,
    pub items: BTreeMap<&'static str, Vec<Item>>,
}

impl Section {
    pub fn has(&self, key: &Key) -> bool {
        self.items.contains_key(key.name)
    }

    pub fn items(&self, key: &Key) -> &[Item] {
        self.items.get(key.name).map_or(&[], Vec::as_slice)
    }

    pub fn one<T>(
        &self,
        key: &Key,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, ConfigError> {
        let item = self.items(key).first();
        item.map(|item| parse(item.text.trim()).map_err(|cause| item.error(cause))).transpose()
    }

    pub fn many<T>(
        &self,
        key: &Key,
        mut parse: impl FnMut(&str) -> Parsed<T>,
    ) -> Result<Vec<T>, ConfigError> {
        let mut parsed = Vec::new();
        for item in self.items(key) {
            for text in item.parts() {
                parsed.push(parse(text).map_err(|cause| item.error(cause))?);
            }
        }
        Ok(parsed)
    }

    pub fn path(&self, key: &Key) -> Result<Option<PathBuf>, ConfigError> {
        match self.items(key).first() {
            Some(item) if item.text.is_empty() => Err(item.error("the path is empty")),
            item => Ok(item.map(|item| item.resolve(&item.text))),
        }
    }

    pub fn switch(&self, key: &Key) -> Result<bool, ConfigError> {
        Ok(self.one(key, values::switch)?.unwrap_or(false))
    }

    /// An error about `key`, at the best place known.
    pub fn error(&self, key: &Key, cause: impl Display) -> ConfigError {
        match (self.items(key).first(), &self.place) {
            (Some(item), _) => item.error(cause),
            (None, Some(place)) => ConfigError::at(format!("{place}: {}", key.name), cause),
            (None, None) => ConfigError::at(format!("--{}", key.flag()), cause),
        }
    }
}
