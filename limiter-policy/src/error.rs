//! The error that means "change what you wrote".

use std::fmt::{self, Display};

/// More would only scroll the first ones away.
const MOST_SHOWN: usize = 50;

/// Bad usage or bad configuration, which is exit status 2. It displays as a line for each mistake.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError(pub(crate) Vec<Mistake>);

#[derive(Debug, PartialEq)]
pub(crate) struct Mistake {
    /// Such as `--rate` or `limiter.toml:7: rate`. It may be empty.
    place: String,
    cause: String,
    /// The setting to leave out, in order to read the rest of its section.
    pub setting: Option<&'static str>,
    /// The setting is wrong only beside the others, or is missing.
    pub is_conflict: bool,
}

impl ConfigError {
    pub fn new(message: impl Display) -> Self {
        Self::at("", message)
    }

    pub fn at(place: impl Display, cause: impl Display) -> Self {
        let (place, cause) = (place.to_string(), cause.to_string());
        Self(vec![Mistake { place, cause, setting: None, is_conflict: false }])
    }

    pub(crate) fn in_setting(mut self, setting: &'static str) -> Self {
        self.0.iter_mut().for_each(|mistake| mistake.setting = Some(setting));
        self
    }

    pub(crate) fn into_conflict(mut self) -> Self {
        self.0.iter_mut().for_each(|mistake| mistake.is_conflict = true);
        self
    }
}

impl Mistake {
    fn file_and_line(&self) -> Option<(String, usize)> {
        let (file, line) = self.place.split(": ").next()?.rsplit_once(':')?;
        Some((file.to_owned(), line.parse().ok()?))
    }
}

impl Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0.len() {
            ..=1 => {}
            count @ ..=MOST_SHOWN => writeln!(out, "there are {count} mistakes:")?,
            _ => writeln!(out, "there are over {MOST_SHOWN} mistakes, among them:")?,
        }
        let line = |Mistake { place, cause, .. }: &Mistake| match place.is_empty() {
            true => cause.clone(),
            false => format!("{place}: {cause}"),
        };
        out.write_str(&Vec::from_iter(self.0.iter().take(MOST_SHOWN).map(line)).join("\n"))
    }
}

/// Gathers mistakes, so that one run reports them all.
#[derive(Default)]
pub(crate) struct Mistakes(Vec<Mistake>);

impl Mistakes {
    pub fn add(&mut self, error: ConfigError) {
        for mistake in error.0 {
            if !self.is_full() && !self.0.contains(&mistake) {
                self.0.push(mistake);
            }
        }
    }

    /// The value, or `None` after noting the error.
    pub fn note<T>(&mut self, result: Result<T, ConfigError>) -> Option<T> {
        result.map_err(|error| self.add(error)).ok()
    }

    /// No more would be shown, so there is no use in reading on.
    pub fn is_full(&self) -> bool {
        self.0.len() > MOST_SHOWN
    }

    /// Fails with all that are noted, in the order of their files and lines.
    pub fn finish(&mut self) -> Result<(), ConfigError> {
        self.0.sort_by_cached_key(Mistake::file_and_line);
        if self.0.is_empty() { Ok(()) } else { Err(ConfigError(std::mem::take(&mut self.0))) }
    }
}
