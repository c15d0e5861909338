//! Anonymous network namespaces.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::sync::Arc;
use std::{panic, thread};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns, unshare};
use socket2::{Domain, Socket, Type};

use crate::{PATIENCE, Process, sys};

/// A network namespace with loopback up. It has no name, so it cannot collide with another, and
/// the kernel removes it once no handle, socket or process refers to it.
#[derive(Clone)]
pub struct Namespace(Arc<OwnedFd>);

impl Namespace {
    pub fn new() -> Result<Self> {
        let handle = on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("making a network namespace needs root")?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        let namespace = Self(Arc::new(handle.into()));
        namespace.ip("link set lo up")?;
        // A new namespace inherits this from the host, and strictness would drop made-up sources.
        namespace.sysctl("net/ipv4/conf/all/rp_filter", "0")?;
        namespace.sysctl("net/ipv4/conf/default/rp_filter", "0")?;
        Ok(namespace)
    }

    /// Runs `work` on a thread inside the namespace. Sockets that it makes stay in the namespace,
    /// whichever thread uses them afterwards.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_new_thread(|| {
            setns(&*self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// As [`Self::run`], with a bpffs on `/sys/fs/bpf` that only `work` and its children see.
    pub fn run_with_bpffs<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        const NONE: Option<&str> = None;
        self.run(|| {
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
            mount(Some("bpf"), "/sys/fs/bpf", Some("bpf"), MsFlags::empty(), NONE)?;
            work()
        })
    }

    /// A command that will run inside the namespace.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        sys::join_before_exec(&mut command, self.0.clone());
        command
    }

    /// Runs `program`, which must succeed, and returns its output. `args` is split at whitespace.
    pub fn exec(&self, program: &str, args: &str) -> Result<String> {
        self.exec_with_input(program, args, "")
    }

    /// As [`Self::exec`], with `input` as the standard input.
    pub fn exec_with_input(&self, program: &str, args: &str, input: &str) -> Result<String> {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let mut command = self.command(program);
        command.args(args.split_whitespace()).stdin(stdin);
        let outcome = Process::spawn(command)?.wait()?;
        outcome.success().with_context(|| format!("{program} {args} {input}"))
    }

    /// Runs `ip` commands, one a line.
    pub fn ip(&self, commands: &str) -> Result<String> {
        self.exec_with_input("ip", "-batch -", &format!("{commands}\n"))
    }

    /// Switches an interface's offloads, as in `offload("client0", "tso off gro on")`.
    pub fn offload(&self, iface: &str, switches: &str) -> Result<()> {
        self.exec("ethtool", &format!("-K {iface} {switches}")).map(drop)
    }

    /// Sets a file under `/proc/sys/net`, named from `net/` on.
    pub fn sysctl(&self, key: &str, value: &str) -> Result<()> {
        anyhow::ensure!(key.starts_with("net/"), "{key} does not belong to a network namespace");
        self.run(|| fs::write(format!("/proc/sys/{key}"), value).context(key.to_owned()))
    }

    /// One of the kernel's counters, by the name that `nstat` gives it.
    pub fn counter(&self, name: &str) -> Result<u64> {
        let table = self.exec("nstat", &format!("--ignore --noupdate --zeros {name}"))?;
        let value = table.split_whitespace().skip_while(|&word| word != name).nth(1);
        Ok(value.with_context(|| format!("no {name} in {table}"))?.parse()?)
    }

    /// The SACK blocks that TCP has discarded, less the repeats of a D-SACK block. When GSO splits a frame,
    /// each segment gets a copy of that block, and Linux counts the surplus as both dubious and discarded.
    pub fn invalid_sack_blocks(&self) -> Result<u64> {
        let repeats = self.counter("TcpExtTCPDSACKIgnoredDubious")?;
        Ok(self.counter("TcpExtTCPSACKDiscard")?.saturating_sub(repeats))
    }

    /// Runs `nft` commands, one a line.
    pub fn nft(&self, commands: &str) -> Result<String> {
        self.exec_with_input("nft", "-f -", &format!("{commands}\n"))
    }

    /// A path that stands for the namespace, as after `netns` in an `ip link` command.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn ifindex(&self, iface: &str) -> Result<u32> {
        self.run(|| if_nametoindex(iface).with_context(|| format!("no interface {iface}")))
    }

    /// Sends `count` datagrams of `size` bytes from a real socket.
    pub fn send_udp(&self, from: IpAddr, to: SocketAddr, count: u64, size: usize) -> Result<()> {
        self.run(|| {
            let socket = UdpSocket::bind((from, 0))?;
            let payload = vec![0; size];
            for _ in 0..count {
                socket.send_to(&payload, to)?;
            }
            Ok(())
        })
    }

    /// An unconnected TCP socket whose packets will come from `from`.
    pub fn tcp_socket(&self, from: IpAddr) -> Result<Socket> {
        let local = SocketAddr::new(from, 0);
        let socket =
            self.run(|| Ok(Socket::new(Domain::for_address(local), Type::STREAM, None)?))?;
        socket.bind(&local.into())?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(socket)
    }

    pub fn connect(&self, from: IpAddr, to: SocketAddr) -> Result<TcpStream> {
        let socket = self.tcp_socket(from)?;
        socket
            .connect_timeout(&to.into(), PATIENCE)
            .with_context(|| format!("connecting to {to}"))?;
        Ok(socket.into())
    }
}

/// Namespaces belong to threads, so changing one on a throwaway thread leaves the caller's alone.
pub(crate) fn on_new_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}
