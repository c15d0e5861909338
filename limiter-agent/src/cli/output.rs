//! Printing a result for a person or for a script.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

impl Output {
    pub fn print(self, report: &(impl Display + Serialize)) -> Result<()> {
        let text = if self.json {
            serde_json::to_string_pretty(report)? + "\n"
        } else {
            report.to_string()
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}
