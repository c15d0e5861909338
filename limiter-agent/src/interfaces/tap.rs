//! A TAP device of the agent's own. It goes when the agent does.

use std::{
    fs::File,
    io::{self, Write},
};

use nix::net::if_::if_nametoindex;

use super::ioctl;

/// Too small for IPv6, so the device gets no address and sends nothing. Writes may be any size.
const MTU: i32 = 576;

pub struct Tap {
    pub name: String,
    pub index: u32,
    file: File,
}

impl Tap {
    pub fn create() -> io::Result<Self> {
        let file = File::options().read(true).write(true).open("/dev/net/tun")?;
        let name = ioctl::make_tap(&file, "limiter%d")?;
        ioctl::bring_up(&name, MTU)?;
        Ok(Self { index: if_nametoindex(&*name)?, name, file })
    }

    /// `frame` starts with a virtio-net header.
    pub fn write(&self, frame: &[u8]) -> io::Result<()> {
        (&self.file).write_all(frame)
    }
}
