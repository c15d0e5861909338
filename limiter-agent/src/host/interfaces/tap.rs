//! A TAP device of the agent's own. It goes when the agent does.

use std::{
    fs::File,
    io::{self, Write},
};

use nix::net::if_::if_nametoindex;

use super::{details::Details, ioctl};

/// A number follows it.
pub const NAME: &str = "limiter";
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
        let name = ioctl::make_tap(&file, &format!("{NAME}%d"))?;
        ioctl::bring_up(&name, MTU)?;
        Ok(Self { index: if_nametoindex(&*name)?, name, file })
    }

    /// Brings it up if it is down. False if it has gone.
    pub fn revive(&self) -> anyhow::Result<bool> {
        let is_gone = |error: &io::Error| error.raw_os_error() == Some(libc::ENODEV);
        match Details::of(self.index) {
            Ok(details) if details.is_up => Ok(true),
            Ok(Details { name, .. }) => {
                log::warn!("{name}, which gives delayed packets back, was down; bringing it up");
                Ok(ioctl::bring_up(&name, MTU).map(|()| true)?)
            }
            Err(error) if error.downcast_ref().is_some_and(is_gone) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// `frame` starts with a virtio-net header.
    pub fn write(&self, frame: &[u8]) -> io::Result<()> {
        (&self.file).write_all(frame)
    }
}
