//! A TAP device as a network card. Its driver runs XDP on a bare frame, and builds an skb only for a frame
//! that is passed. All of the receiving happens on the CPU that delivers the frame.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};

use crate::{Namespace, frames::mac_text, sys};

/// The wire's side of the device.
pub struct Tap(File);

impl Tap {
    pub fn new(namespace: &Namespace, iface: &str, mac: [u8; 6]) -> Result<Self> {
        namespace.ip(&format!(
            "tuntap add {iface} mode tap
             link set {iface} address {} txqueuelen 10000",
            mac_text(mac)
        ))?;
        Self::join(namespace, iface, libc::IFF_TAP)
    }

    /// A TUN device, whose frames are bare IP packets. It is gone once this is dropped.
    pub fn without_ethernet(namespace: &Namespace, iface: &str) -> Result<Self> {
        Self::join(namespace, iface, libc::IFF_TUN)
    }

    fn join(namespace: &Namespace, iface: &str, kind: i32) -> Result<Self> {
        namespace.run(|| {
            // For a file that may block, the driver builds the skb first.
            let mut options = File::options();
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
            let file = options.open("/dev/net/tun").context("opening /dev/net/tun")?;
            sys::join_tap(file.as_fd(), iface, kind)?;
            Ok(Self(file))
        })
    }

    /// Makes the device receive `frame`.
    pub fn deliver(&self, frame: &[u8]) -> Result<()> {
        (&self.0).write_all(frame).context("delivering a frame")
    }

    /// The next frame that the device has sent. With none, it waits for up to 10 ms and returns `None`.
    pub fn take<'a>(&self, buffer: &'a mut [u8]) -> Result<Option<&'a [u8]>> {
        match (&self.0).read(buffer) {
            Ok(length) => Ok(Some(&buffer[..length])),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], 10_u8)?;
                Ok(None)
            }
            Err(error) => Err(error).context("taking a frame"),
        }
    }
}
