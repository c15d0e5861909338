//! Reading a file or a stream, up to a limit.

use std::{fs::File, io::Read, path::Path};

use crate::{
    compression::{self, Compression},
    text::Printable,
};

/// A file's text, if it is within the limit. The error is the cause in words.
pub fn read_text(path: &Path, largest_mib: u64) -> Result<String, String> {
    read_bytes(path, largest_mib).map(text_of)
}

pub fn decode(input: impl Read, name: &str, largest_mib: u64) -> Result<String, String> {
    read_all(input, name, largest_mib).map(text_of)
}

fn text_of(bytes: Vec<u8>) -> String {
    encoding_rs::UTF_8.decode(&bytes).0.into_owned()
}

pub fn read_bytes(path: &Path, largest_mib: u64) -> Result<Vec<u8>, String> {
    let name = Printable(&path.to_string_lossy()).to_string();
    let file = File::open(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    read_all(file, &name, largest_mib)
}

fn read_all(input: impl Read, name: &str, largest_mib: u64) -> Result<Vec<u8>, String> {
    let (largest, mut bytes) = (largest_mib << 20, Vec::new());
    match input.take(largest + 1).read_to_end(&mut bytes) {
        Err(error) => Err(format!("cannot read {name}: {error}")),
        Ok(size) if size as u64 > largest => {
            Err(format!("{name} is over the limit of {largest_mib} MiB"))
        }
        Ok(_) => match compression::of(&bytes) {
            Some(Compression { name: format, command }) => Err(format!(
                "{name} is compressed with {format}; unpack it first, with `{command}`"
            )),
            None => Ok(bytes),
        },
    }
}
