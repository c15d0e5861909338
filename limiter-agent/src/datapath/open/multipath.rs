//! Aborting a Multipath TCP connection (RFC 8684).
//!
//! A reset ends only one subflow, and Linux then keeps the connection open in case another joins. It has no
//! call that aborts the whole. So we send what the client itself would: MP_FASTCLOSE, with the server's key.

use std::{
    os::fd::AsFd,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use anyhow::{Context, Result};
use bytemuck::{Zeroable, bytes_of};
use limiter_common::{
    open::{Backend, Command},
    settings::Settings,
    tcp::ends::Ends,
};
use parking_lot::Mutex;

use crate::{
    datapath::{
        inject::{self, Tcp},
        object::{Object, Program},
        store::Store,
        sys,
    },
    host::{kernel, memory},
};

/// The kind of option, its length, its subtype and a reserved byte (RFC 8684, section 3.5).
const FAST_CLOSE: [u8; 4] = [30, 12, 0x70, 0];

/// Linux 6.1 may switch threads in the middle of a run, and each CPU has scratch space for one.
pub struct Multipath(Mutex<Program>);

impl Multipath {
    /// `None` if the kernel has no Multipath TCP.
    pub fn load() -> Result<Option<Self>> {
        if !std::path::Path::new("/proc/sys/net/mptcp").exists() {
            return Ok(None);
        }
        let offset = kernel::offset_of("mptcp_sock", "local_key")?;
        memory::release_freed();
        let mptcp_key_offset = offset.context("the kernel's types lack mptcp_sock")?.try_into()?;
        let object =
            Object::load(&[], bytes_of(&Settings { mptcp_key_offset, ..Settings::zeroed() }))?;
        Ok(Some(Self(object.link()?.get("limiter_mptcp")?.into())))
    }

    /// The server's key, if `backend` has a subflow with these ends. `interface` is as for a probe.
    pub fn key(&self, ends: Ends, backend: Backend, interface: u32) -> Result<Option<u64>> {
        let mut bytes = bytes_of(&Command { ends, backend, ..Command::zeroed() }).to_vec();
        let is_found = sys::test_run_on(self.0.lock().as_fd(), &mut bytes, interface)? != 0;
        let Command { numbers, .. } = bytemuck::pod_read_unaligned(&bytes);
        Ok(is_found.then(|| bytemuck::cast(numbers)))
    }
}

/// The client's segment. The server answers it by resetting every subflow.
pub fn fast_close(ends: &Ends, [expected, next]: [u32; 2], key: u64, window: u16) -> Result<Tcp> {
    let option = [&FAST_CLOSE[..], &key.to_be_bytes()].concat();
    Ok(inject::segment(ends, expected, window).ack(next).options_raw(&option)?)
}

/// While this lasts, bans and `deny` let pass each [`fast_close`] that has its `window`.
pub struct OwnSegments {
    store: Arc<Store>,
    pub window: u16,
}

impl OwnSegments {
    pub(in crate::datapath) fn allow(store: Arc<Store>) -> Self {
        let window = fastrand::u16(1..);
        store.signals.own_segments.store(signature(window).into(), SeqCst);
        Self { store, window }
    }
}

impl Drop for OwnSegments {
    fn drop(&mut self) {
        self.store.signals.own_segments.store(0, SeqCst);
    }
}

/// The fourth word of the TCP header of a [`fast_close`].
fn signature(window: u16) -> u32 {
    const WORDS: u8 = 5 + 3;
    const ACK: u8 = 0x10;
    let [high, low] = window.to_be_bytes();
    u32::from_ne_bytes([WORDS << 4, ACK, high, low])
}
