//! Something that stands in the way.

use std::fmt::{self, Display};

#[derive(Debug, PartialEq)]
pub struct Problem {
    pub cause: String,
    pub remedy: Option<String>,
}

impl Problem {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: Some(remedy.into()) }
    }
}

impl Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(out, "; {remedy}"))
    }
}
