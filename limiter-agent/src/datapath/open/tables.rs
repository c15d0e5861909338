//! The maps that `max_open` needs.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable, cast};
use limiter_common::{
    open::{
        BACKENDS, Backend, Command, Connection, ConnectionKey, Header, Holder, MOST_SERVERS,
        Operation, SAMPLE_RING_BYTES, Sample, Server, ServerKey, Sight,
    },
    state::Key,
    tcp::ends::Ends,
};

use super::prober::Prober;
use crate::datapath::{
    declared::{CONNECTIONS, HOLDERS, Maps, OPEN_HEADER, SAMPLES, SERVERS},
    object::Object,
    sys::{Mapped, Ring, Table},
};

/// A quarter of it, which no SYN can take, then holds two of the largest caps.
const LEAST_CAPACITY: u32 = 8192;
const PINNED: [&str; 4] = [CONNECTIONS.name, HOLDERS.name, SERVERS.name, OPEN_HEADER.name];

/// The maps that are pinned, in that order.
pub type OpenMaps = [OwnedFd; PINNED.len()];

/// A [`Server`] as the agent writes it.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ServerRecord {
    pub sight: Sight,
    pub backends: [Backend; BACKENDS],
}

pub struct OpenTables {
    pub maps: OpenMaps,
    pub prober: Prober,
    connections: Table<ConnectionKey, Connection<u64>>,
    holders: Table<Key, Holder<u64>>,
    servers: Table<ServerKey, Server<u64>>,
    header: Mapped<Header<AtomicU64>>,
    samples: OwnedFd,
}

impl OpenTables {
    pub fn create(max_keys: u32) -> Result<Self> {
        let capacity = max_keys.max(LEAST_CAPACITY);
        let sizes =
            [(CONNECTIONS.name, capacity), (HOLDERS.name, capacity), (SERVERS.name, MOST_SERVERS)];
        let tables = Self::new(Self::object(&sizes)?)?;
        tables.header.capacity.store(capacity.into(), Relaxed);
        Ok(tables)
    }

    pub fn adopt(maps: &OpenMaps) -> Result<Self> {
        let mut object = Self::object(&[])?;
        PINNED.into_iter().zip(maps).try_for_each(|(name, map)| object.share(name, map.as_fd()))?;
        Self::new(object).context("its tables of open connections")
    }

    fn object(sizes: &[(&str, u32)]) -> Result<Object> {
        Object::load(&[sizes, &[(SAMPLES.name, SAMPLE_RING_BYTES)]].concat(), &[])
    }

    fn new(object: Object) -> Result<Self> {
        let own = |name| anyhow::Ok(object.map(name)?.try_clone_to_owned()?);
        let [connections, holders, servers, header] = PINNED.map(own);
        Ok(Self {
            maps: [connections?, holders?, servers?, header?],
            prober: Prober::of(&object)?,
            connections: object.open(CONNECTIONS)?,
            holders: object.open(HOLDERS)?,
            servers: object.open(SERVERS)?,
            header: object.mapped(OPEN_HEADER)?,
            samples: own(SAMPLES.name)?,
        })
    }

    pub fn by_name(&self) -> impl Iterator<Item = (&'static str, BorrowedFd<'_>)> {
        let pinned = PINNED.into_iter().zip(self.maps.iter().map(AsFd::as_fd));
        pinned.chain([(SAMPLES.name, self.samples.as_fd())])
    }

    pub fn capacity(&self) -> u64 {
        self.header.capacity.load(Relaxed)
    }

    pub fn samples(&self) -> Result<Ring<Sample>> {
        SAMPLES.open(self.samples.as_fd())
    }

    /// False if the connection is open, and there is no room for it.
    pub fn adopt_connection(
        &self,
        key: Key,
        ends: Ends,
        backend: Backend,
        interface: u32,
    ) -> Result<bool> {
        let command =
            Command { operation: Operation::ADOPT, key, ends, backend, ..Command::zeroed() };
        Ok(self.prober.run(command, interface)?.answer != 0)
    }

    /// Clears out what is over, and the whole lists of keys that are not `is_kept`. `visit` gets each
    /// key that is left, with how many connections it holds.
    pub fn sweep(
        &self,
        is_kept: impl Fn(&Key) -> bool,
        mut visit: impl FnMut(Key, u32),
    ) -> Result<()> {
        self.holders.for_each(|key, holder| {
            let operation = if is_kept(&key) { Operation::SWEEP } else { Operation::FORGET };
            match self.walk(operation, key, holder)? {
                0 => {}
                open => visit(key, open),
            }
            Ok(())
        })
    }

    /// Shows `visit` each connection whose socket has been found, once for each of its caps.
    pub fn for_each_found(&self, mut visit: impl FnMut(Ends, Backend)) -> io::Result<()> {
        self.connections.for_each(|key, connection| {
            let backend: Backend = cast(connection.backend);
            if backend.is_known() {
                visit(key.ends, backend);
            }
            Ok(())
        })
    }

    pub fn held_by(&self, key: Key) -> Result<u32> {
        let holder = self.holders.get(&key)?;
        holder.map_or(Ok(0), |holder| self.walk(Operation::SWEEP, key, holder))
    }

    fn walk(&self, operation: Operation, key: Key, holder: Holder<u64>) -> Result<u32> {
        let interface = holder.interface as u32;
        let mut command = Command { operation, key, ends: Ends::NONE, ..Command::zeroed() };
        let mut open = 0;
        loop {
            command = self.prober.run(command, interface)?;
            open += command.answer;
            if command.numbers[0] == 0 {
                return Ok(open);
            }
        }
    }

    pub fn servers(&self) -> io::Result<HashMap<ServerKey, ServerRecord>> {
        let mut servers = HashMap::new();
        self.servers.for_each(|key, record| {
            servers.insert(key, cast(record));
            io::Result::Ok(())
        })?;
        Ok(servers)
    }

    pub fn set_server(&self, key: ServerKey, record: Option<ServerRecord>) -> Result<()> {
        match record {
            Some(record) => self.servers.set_all([(key, cast(record))])?,
            None => drop(self.servers.remove(&key)?),
        }
        Ok(())
    }
}
