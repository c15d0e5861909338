//! Sending ready-made frames through a packet socket.

use std::os::fd::AsFd;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use socket2::{Domain, Socket, Type};

use crate::{Namespace, PATIENCE, sys};

/// Frames for each system call, which is the most that `sendmmsg` takes.
const BATCH: usize = 1024;

/// Puts frames on one interface. See [`cpus::pin`](crate::cpus::pin) to choose the CPU.
pub struct PacketSender(Socket);

impl PacketSender {
    pub fn open(namespace: &Namespace, iface: &str) -> Result<Self> {
        let socket = namespace.run(|| Ok(Socket::new(Domain::PACKET, Type::RAW, None)?))?;
        sys::bind_packet_socket(socket.as_fd(), namespace.ifindex(iface)?)?;
        Ok(Self(socket))
    }

    /// Sends each frame once, in order. A frame that the device has no room for is sent again, so
    /// on success every one of them has reached the peer.
    pub fn send(&self, mut frames: &[Vec<u8>]) -> Result<()> {
        let mut last_progress = Instant::now();
        while !frames.is_empty() {
            match sys::send_many(self.0.as_fd(), &frames[..frames.len().min(BATCH)], 0) {
                Ok(sent) => {
                    frames = &frames[sent..];
                    last_progress = Instant::now();
                }
                Err(Errno::ENOBUFS | Errno::EINTR) => {
                    ensure!(last_progress.elapsed() < PATIENCE, "the device takes no frames");
                    thread::yield_now();
                }
                Err(error) => return Err(error).context("sending frames"),
            }
        }
        Ok(())
    }

    /// Sends `frames` in one call that neither sleeps nor yields, or fails if they do not all fit.
    pub fn queue(&self, frames: &[Vec<u8>]) -> Result<()> {
        let sent = sys::send_many(self.0.as_fd(), frames, libc::MSG_DONTWAIT)
            .context("queueing frames")?;
        ensure!(sent == frames.len(), "there was room for only {sent} of {} frames", frames.len());
        Ok(())
    }

    /// Sends `frame` `count` times.
    pub fn repeat(&self, frame: &[u8], count: usize) -> Result<()> {
        let batch = vec![frame.to_vec(); count.min(BATCH)];
        (0..count).step_by(BATCH).try_for_each(|sent| self.send(&batch[..BATCH.min(count - sent)]))
    }
}
