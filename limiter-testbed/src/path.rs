//! A path like a real one: a relay between a client and a server that delays, paces and loses frames.
//!
//! It runs in user space, since not every kernel has netem.

use std::{
    io::Read,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use etherparse::{SlicedPacket, TcpSlice, TransportSlice};
use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use crate::{
    Link, Namespace, Pair,
    frames::{CLIENT_MAC, SERVER_MAC, mac_text},
    sys,
    xdp::{Attachment, Mode, Program},
};

/// A frame that would wait longer for the link is dropped, as by a router's full queue.
const LONGEST_QUEUE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Toward {
    Server,
    Client,
}

/// It is the same in both directions.
#[derive(Clone, Copy)]
pub struct Shape {
    pub delay: Duration,
    pub bits_per_second: u64,
    /// Of the two ends.
    pub mtu: u32,
}

impl Default for Shape {
    fn default() -> Self {
        Self { delay: Duration::from_millis(10), bits_per_second: 1_000_000_000, mtu: 1500 }
    }
}

type Loss = Box<dyn FnMut(Toward, &TcpSlice) -> bool + Send>;

/// Dropping it stops the relay.
pub struct Path {
    pub pair: Pair,
    shared: Arc<Shared>,
    /// A veth takes replies from native XDP only if its own end has a program.
    _program: Option<Attachment>,
}

struct Shared {
    shape: Shape,
    loss: Mutex<Loss>,
    is_over: AtomicBool,
}

impl Path {
    pub fn new(shape: Shape) -> Result<Self> {
        let (client, server, relay) = (Namespace::new()?, Namespace::new()?, Namespace::new()?);
        let shared = Arc::new(Shared {
            shape,
            loss: Mutex::new(Box::new(|_, _| false)),
            is_over: false.into(),
        });
        let near = plug(&relay, &client, "client0", CLIENT_MAC, shape.mtu)?;
        let far = plug(&relay, &server, "server0", SERVER_MAC, shape.mtu)?;
        let program = (shape.mtu <= 1500)
            .then(|| Program::pass_all()?.attach(&relay, "to-server0", Mode::Native));
        shared.relay(near.try_clone()?, far.try_clone()?, Toward::Server);
        shared.relay(far, near, Toward::Client);
        let link = Link::over(&client, "client0", &server, "server0", 0)?;
        Ok(Self { pair: Pair { client, server, link }, shared, _program: program.transpose()? })
    }

    /// Loses each TCP segment that `is_lost` chooses, in place of any earlier choice.
    pub fn lose(&self, is_lost: impl FnMut(Toward, &TcpSlice) -> bool + Send + 'static) {
        *self.shared.loss.lock() = Box::new(is_lost);
    }

    /// Loses the first `count` that `fits`. The result says whether that has happened.
    pub fn lose_first(
        &self,
        mut count: u32,
        mut fits: impl FnMut(Toward, &TcpSlice) -> bool + Send + 'static,
    ) -> impl Fn() -> bool {
        let are_lost = Arc::new(AtomicBool::new(false));
        let flag = are_lost.clone();
        self.lose(move |toward, segment| {
            let is_lost = fits(toward, segment) && count > 0;
            count -= u32::from(is_lost);
            flag.store(count == 0, Relaxed);
            is_lost
        });
        move || are_lost.load(Relaxed)
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

/// Gives `end` the interface `iface`, and returns a socket on the relay's end of it.
fn plug(relay: &Namespace, end: &Namespace, iface: &str, mac: [u8; 6], mtu: u32) -> Result<Socket> {
    let (own, mac, path) = (format!("to-{iface}"), mac_text(mac), end.path());
    relay.ip(&format!(
        "link add {own} index 50{} mtu {mtu} type veth peer name {iface} mtu {mtu} address {mac} netns {path}
         link set {own} addrgenmode none
         link set {own} up",
        iface.as_bytes()[0]
    ))?;
    // The relay must get whole frames of the wire's size, and each end verifies the other's checksums.
    end.offload(iface, "tx off rx off gso off")?;
    let every_protocol = i32::from((libc::ETH_P_ALL as u16).to_be());
    let socket =
        relay.run(|| Ok(Socket::new(Domain::PACKET, Type::RAW, Some(every_protocol.into()))?))?;
    sys::bind_packet_socket(socket.as_fd(), relay.ifindex(&own)?)?;
    setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20))?;
    socket.set_read_timeout(Some(Duration::from_millis(100)))?;
    Ok(socket)
}

impl Shared {
    fn relay(self: &Arc<Self>, mut from: Socket, to: Socket, toward: Toward) {
        let (shared, (queue, queued)) = (self.clone(), mpsc::channel());
        thread::spawn(move || {
            let (mut buffer, mut free_at) = (vec![0; 1 << 16], Instant::now());
            while !shared.is_over.load(Relaxed) {
                let Ok(length) = from.read(&mut buffer) else { continue };
                let (frame, now) = (&buffer[..length], Instant::now());
                if free_at > now + LONGEST_QUEUE || shared.loses(toward, frame) {
                    continue;
                }
                free_at = free_at.max(now)
                    + Duration::from_nanos(
                        length as u64 * 8_000_000_000 / shared.shape.bits_per_second,
                    );
                queue.send((free_at + shared.shape.delay, frame.to_vec())).ok();
            }
        });
        thread::spawn(move || {
            for (due, frame) in queued {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // A frame that the interface has no room for is one more loss.
                to.send(&frame).ok();
            }
        });
    }

    fn loses(&self, toward: Toward, frame: &[u8]) -> bool {
        match SlicedPacket::from_ethernet(frame).map(|packet| packet.transport) {
            Ok(Some(TransportSlice::Tcp(segment))) => self.loss.lock()(toward, &segment),
            _ => false,
        }
    }
}
