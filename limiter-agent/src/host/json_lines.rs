//! Writing files that hold one JSON value on each line.

use std::io::{self, Write};

use serde::Serialize;

pub fn write_line(mut to: impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut to, value)?;
    to.write_all(b"\n")
}
