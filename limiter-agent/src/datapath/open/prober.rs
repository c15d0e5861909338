//! Reaching the sockets of any namespace through the kernel program, which needs no right to enter it.

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use limiter_common::{
    open::{Backend, Command, Found, Operation},
    tcp::{ends::Ends, splice::Injection},
};
use parking_lot::Mutex;

use super::multipath;
use crate::datapath::{
    inject::{self, Injector},
    object::{Object, Program},
    sys,
};

/// How a segment of ours gets to a server's socket.
pub struct Approach {
    /// As the segment must have them.
    pub ends: Ends,
    pub mac: [u8; 6],
    pub way: Injection,
}

pub struct Prober {
    /// Linux 6.1 may switch threads in the middle of a run, and each CPU has scratch space for one.
    program: Mutex<Program>,
    injector: Injector,
}

impl Prober {
    pub fn load() -> Result<Self> {
        Self::of(&Object::load(&[], &[])?)
    }

    pub(super) fn of(object: &Object) -> Result<Self> {
        let programs = object.link()?;
        Ok(Self {
            program: programs.get("limiter_open")?.into(),
            injector: Injector::new(&programs)?,
        })
    }

    /// As if it had arrived on `interface`, if there is one with that index.
    pub(super) fn run(&self, command: Command, interface: u32) -> Result<Command> {
        let program = self.program.lock();
        let run = |interface| {
            let mut bytes = bytemuck::bytes_of(&command).to_vec();
            sys::test_run_on(program.as_fd(), &mut bytes, interface).map(|done| (done, bytes))
        };
        let (is_answered, bytes) = match run(interface) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => run(0),
            outcome => outcome,
        }
        .context("cannot reach the sockets")?;
        ensure!(is_answered != 0, "the kernel program did not take a command");
        Ok(bytemuck::pod_read_unaligned(&bytes))
    }

    fn ask(&self, ends: Ends, backend: Backend, interface: u32) -> Result<(Found, [u32; 2])> {
        let command = Command { operation: Operation::PROBE, ends, backend, ..Command::zeroed() };
        let Command { answer, numbers, .. } = self.run(command, interface)?;
        Ok((Found::ALL[answer as usize], numbers))
    }

    pub fn probe(&self, ends: Ends, backend: Backend, interface: u32) -> Result<Found> {
        Ok(self.ask(ends, backend, interface)?.0)
    }

    /// Aborts the Multipath TCP connection that has this subflow and `key`. `window` is from [`OwnSegments`].
    ///
    /// [`OwnSegments`]: crate::datapath::OwnSegments
    pub fn fast_close(
        &self,
        (ends, backend, interface): (Ends, Backend, u32),
        key: u64,
        window: u16,
        approach: &Approach,
    ) -> Result<()> {
        let (Found::Open, numbers) = self.ask(ends, backend, interface)? else { return Ok(()) };
        let segment = multipath::fast_close(&approach.ends, numbers, key, window)?;
        let link_header = inject::ethernet(approach.mac, ends.family);
        self.injector.send(inject::frame(link_header, segment, approach.way)).map(drop)
    }

    /// Resets a connection in the container that has `mac`, at the far end of `interface`.
    ///
    /// An ACK follows the reset. The container has no socket for that, and so resets the client.
    pub fn reset(&self, ends: Ends, backend: Backend, interface: u32, mac: [u8; 6]) -> Result<()> {
        let (Found::Open, [expected, next]) = self.ask(ends, backend, 0)? else { return Ok(()) };
        let segment = || inject::segment(&ends, expected, 0);
        for segment in [segment().rst(), segment().ack(next)] {
            let way = Injection { interface, is_inbound: 0 };
            self.injector.send(inject::frame(inject::ethernet(mac, ends.family), segment, way))?;
        }
        Ok(())
    }
}
