//! Settings as text, each with the place where it was written.

use std::{
    collections::BTreeMap,
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    error::{ConfigError, Mistakes},
    settings::Setting,
    values::{self, Parsed},
};

#[derive(Clone, Debug)]
pub struct Item {
    pub text: String,
    /// The name of its setting, or of the table that it is in.
    pub setting: &'static str,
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

    /// Its place without the setting's name: `limiter.toml:7`.
    pub fn line(&self) -> &str {
        self.place.rsplit_once(": ").map_or(&self.place, |(line, _)| line)
    }

    /// A relative path in a file starts from that file's folder.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(path)
    }

    pub fn error(&self, cause: impl Display) -> ConfigError {
        ConfigError::at(&self.place, cause).in_setting(self.setting)
    }
}

/// One rule's settings, or the agent's.
#[derive(Clone, Debug, Default)]
pub struct Section {
    /// Where it starts in a file. `None` for flags.
    pub place: Option<String>,
    pub items: BTreeMap<&'static str, Vec<Item>>,
    /// The settings that are left out of `items`, because of a mistake that has been noted.
    pub unread: Vec<&'static str>,
}

impl Section {
    pub fn has(&self, setting: &Setting) -> bool {
        self.items.contains_key(setting.name)
    }

    pub fn items(&self, setting: &Setting) -> &[Item] {
        self.items.get(setting.name).map_or(&[], Vec::as_slice)
    }

    /// The items of a setting that narrows a rule, if it is there.
    pub fn narrowing(&self, setting: &Setting) -> Result<Option<&[Item]>, ConfigError> {
        let items = self.items(setting);
        if self.has(setting) && items.iter().all(|item| item.parts().next().is_none()) {
            return Err(items[0]
                .error("an empty list would match nothing; leave the setting out to match all"));
        }
        Ok(self.has(setting).then_some(items))
    }

    /// For a setting that is declared with a default.
    pub fn value<T>(
        &self,
        setting: &Setting,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<T, ConfigError> {
        match (self.one(setting, &parse)?, setting.default) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => parse(default).map_err(|cause| self.error(setting, cause)),
            (None, None) => Err(self.error(setting, "this needs a value")),
        }
    }

    /// `None` if the setting is left out.
    pub fn one<T>(
        &self,
        setting: &Setting,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, ConfigError> {
        let item = self.items(setting).first();
        item.map(|item| parse(item.text.trim()).map_err(|cause| item.error(cause))).transpose()
    }

    pub fn many<T>(
        &self,
        setting: &Setting,
        mut parse: impl FnMut(&str) -> Parsed<T>,
    ) -> Result<Vec<T>, ConfigError> {
        let (mut parsed, mut mistakes) = (Vec::new(), Mistakes::default());
        for item in self.items(setting) {
            for text in item.parts() {
                parsed.extend(mistakes.note(parse(text).map_err(|cause| item.error(cause))));
            }
        }
        mistakes.finish().map(|()| parsed)
    }

    pub fn path(&self, setting: &Setting) -> Result<Option<PathBuf>, ConfigError> {
        match self.items(setting).first() {
            Some(item) if item.text.is_empty() => Err(item.error("the path is empty")),
            item => Ok(item.map(|item| item.resolve(&item.text))),
        }
    }

    pub fn switch(&self, setting: &Setting) -> Result<bool, ConfigError> {
        Ok(self.one(setting, values::switch)?.unwrap_or(false))
    }

    /// An error about `setting` that depends on the other settings, at the best place known.
    pub fn error(&self, setting: &Setting, cause: impl Display) -> ConfigError {
        let place = match (self.items(setting).first(), &self.place) {
            (Some(item), _) => item.place.clone(),
            (None, Some(place)) => format!("{place}: {}", setting.name),
            (None, None) => format!("--{}", setting.flag()),
        };
        ConfigError::at(place, cause).in_setting(setting.name).into_conflict()
    }
}
