//! The error that means "change what you wrote".

use std::fmt::Display;

/// Bad usage or bad configuration, which is exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    pub fn at(place: impl Display, cause: impl Display) -> Self {
        Self(format!("{place}: {cause}"))
    }
}
