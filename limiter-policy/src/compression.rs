//! Telling a compressed file by its first bytes, to say how to unpack it.

pub struct Compression {
    pub name: &'static str,
    /// Given a file, it writes the contents to standard output.
    pub command: &'static str,
}

pub fn of(start: &[u8]) -> Option<Compression> {
    let (name, command) = match start {
        [0x1f, 0x8b, ..] => ("gzip", "zcat"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("zstd", "zstdcat"),
        [0xfd, b'7', b'z', b'X', ..] => ("xz", "xzcat"),
        [0x04, 0x22, 0x4d, 0x18, ..] => ("lz4", "lz4cat"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => ("bzip2", "bzcat"),
        [b'P', b'K', 3, 4, ..] => ("zip", "unzip -p"),
        _ => return None,
    };
    Some(Compression { name, command })
}
