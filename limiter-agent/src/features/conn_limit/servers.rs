//! Where the sockets of each server are, and which servers are out of sight.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use bytemuck::Zeroable;
use limiter_common::{
    open::{BACKENDS, Backend, Found, MOST_SERVERS, NamespaceId, Sample, ServerKey, Sight},
    state::Family,
    tcp::ends::Ends,
    time::Moment,
};
use limiter_policy::Rule;
use parking_lot::Mutex;

use super::flows::{Flows, Lookup};
use crate::{
    datapath::{OpenTables, ServerRecord, now},
    host::sockets::{Candidate, Topology, conntrack, diag},
};

const REFRESH_EVERY: Duration = Duration::from_secs(2);
/// So that reading the topology takes at most a fiftieth of a CPU.
const REFRESH_REST: u32 = 50;
/// A server that has backends in and out of sight stays blind for this long after it used one of the latter.
const STAYS_HIDDEN: Duration = Duration::from_secs(10);
/// For a search of conntrack's zones. Other samples find no room while many wait.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
/// Half of the map is left for the addresses of the host and its containers.
const MOST_LEARNED: usize = MOST_SERVERS as usize / 2;

#[derive(Clone, Copy, PartialEq)]
enum Hidden {
    /// On another machine, at this address.
    Elsewhere(SocketAddr),
    SourceTranslated,
    /// Something answers, and no socket shows for it: on the host, or where DNAT sends it.
    NoListener,
    NoBackend,
    TooManyBackends,
}

#[derive(Default)]
struct Learned {
    /// The newest first.
    backends: Vec<Backend>,
    hidden: Option<Hidden>,
    /// When it was last found hidden, or while it is not, when it was last seen.
    at: Moment,
}

/// The names of the protected interfaces.
pub type Protected = Arc<Mutex<Vec<String>>>;

pub struct Servers {
    tables: Arc<OpenTables>,
    interfaces: Protected,
    topology: Topology,
    flows: Flows,
    read_at: Moment,
    reading_took: Duration,
    learned: HashMap<ServerKey, Learned>,
    published: HashMap<ServerKey, ServerRecord>,
    /// Some backend is new, so its connections may be on no list.
    has_news: bool,
}

fn since(moment: Moment) -> Duration {
    (now() - moment).into()
}

fn address_of(key: &ServerKey) -> SocketAddr {
    SocketAddr::new(key.address.to_ip(key.family), key.port as u16)
}

impl Servers {
    /// It keeps the backends that an earlier agent has left in `tables`.
    pub fn new(tables: Arc<OpenTables>, interfaces: Protected) -> Result<Self> {
        conntrack::prepare();
        let published = tables.servers()?;
        let learned = published.iter().filter(|(key, _)| key.port != 0).map(|(&key, record)| {
            let backends = record.backends.into_iter().filter(|backend| backend.port != 0);
            (key, Learned { backends: backends.collect(), hidden: None, at: now() })
        });
        let mut learned: HashMap<_, _> = learned.collect();
        learned.retain(|_, server| !server.backends.is_empty());
        let (topology, flows, read_at, reading_took, has_news) = Default::default();
        let mut servers = Self {
            tables,
            interfaces,
            topology,
            flows,
            read_at,
            reading_took,
            learned,
            published,
            has_news,
        };
        servers.refresh()?;
        Ok(servers)
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn refresh_if_old(&mut self) -> Result<()> {
        let is_old = since(self.read_at) > REFRESH_EVERY.max(self.reading_took * REFRESH_REST);
        if is_old { self.refresh() } else { Ok(()) }
    }

    fn refresh(&mut self) -> Result<()> {
        let (started, cpu) = (now(), thread_cpu_time()?);
        self.topology = Topology::read(&self.interfaces.lock().clone())?;
        (self.read_at, self.reading_took) = (started, thread_cpu_time()? - cpu);
        self.learned.retain(|_, server| {
            server.hidden.take_if(|_| since(server.at) > FORGOTTEN_AFTER);
            !server.backends.is_empty() || server.hidden.is_some()
        });
        let addresses = self.topology.addresses().take(MOST_LEARNED).map(|address| ServerKey {
            address: address.into(),
            family: Family::of(address),
            port: 0,
        });
        let keys = self.published.keys().chain(self.learned.keys()).copied().chain(addresses);
        Vec::from_iter(keys).into_iter().try_for_each(|key| self.publish(key))
    }

    /// The host itself is always asked, so it is among them only for another address or port.
    fn record(&self, key: &ServerKey) -> Option<ServerRecord> {
        let (address, learned) = (address_of(key).ip(), self.learned.get(key));
        let routed = self.topology.containers_with(address);
        let routed: Vec<_> = routed.map(|at| Backend::new(at.namespace, key.address, 0)).collect();
        let is_here = self.topology.is_own(address) || !routed.is_empty();
        let sight = match learned.map(|server| server.hidden) {
            None if key.port != 0 || !is_here => return None,
            // So that a server which starts to listen is limited from its first SYN.
            Some(Some(Hidden::NoListener)) => Sight::CLEAR,
            Some(Some(_)) => Sight::BLIND,
            _ if self.topology.forwards => Sight::LEARNING,
            _ => Sight::CLEAR,
        };
        let host = Backend::new(NamespaceId::OWN, key.address, key.port as u16);
        let learned = learned.iter().flat_map(|server| &server.backends);
        let mut known = learned.copied().filter(|&backend| backend != host).chain(routed);
        let backends = std::array::from_fn(|_| known.next().unwrap_or(Backend::zeroed()));
        Some(ServerRecord { sight, backends })
    }

    fn publish(&mut self, key: ServerKey) -> Result<()> {
        let record = self.record(&key);
        if record.as_ref() != self.published.get(&key) {
            self.tables.set_server(key, record)?;
            match record {
                Some(record) => self.published.insert(key, record),
                None => self.published.remove(&key),
            };
        }
        Ok(())
    }

    /// False if it is too early to say where the sample went.
    pub fn trace(&mut self, sample: &Sample, is_last_look: bool) -> Result<bool> {
        let key = ServerKey::of(&sample.ends);
        let flow = match self.flows.look_up(&sample.ends)? {
            Lookup::Found(flow) => Some(flow),
            Lookup::Postponed if is_last_look && since(sample.taken) < LONGEST_WAIT => {
                return Ok(false);
            }
            Lookup::Absent | Lookup::Postponed => None,
        };
        let translated = flow.as_ref().map_or(sample.ends, |flow| flow.translated);
        let is_answered = flow.as_ref().map(|flow| flow.is_answered || sample.is_answered != 0);
        if translated.client != sample.ends.client {
            return self.hide(key, Hidden::SourceTranslated).map(|()| true);
        }
        // Only the agent can find the socket of a connection whose port NAT has changed.
        self.has_news |= translated.client_port() != sample.ends.client_port();
        let mut found = self.search(&translated, sample.interface)?;
        if found.is_none() && self.read_at < sample.taken {
            if since(self.read_at) < self.reading_took * REFRESH_REST {
                return Ok(false);
            }
            self.refresh()?;
            found = self.search(&translated, sample.interface)?;
        }
        let target = translated.server();
        let is_here = self.topology.is_own(target.ip())
            || self.topology.containers_with(target.ip()).next().is_some();
        match found {
            // With no flow, a listener on the host may be one that DNAT goes past.
            Some((found, backend)) if found.is_connection() || flow.is_some() => {
                self.see(key, backend)?;
            }
            _ if !is_last_look => return Ok(false),
            // A client's ACK alone could be forged.
            None if is_here
                && is_answered.unwrap_or(sample.is_answered != 0)
                && !self.has_listener(&key)? =>
            {
                let is_direct = translated == sample.ends && self.topology.is_own(target.ip());
                self.hide(key, if is_direct { Hidden::NoListener } else { Hidden::NoBackend })?;
            }
            // A container that is starting has no address yet, and does not answer.
            None if !is_here
                && self.topology.forwards
                && !self.was_container(&key, target.ip())
                && (translated == sample.ends || is_answered == Some(true)) =>
            {
                self.hide(key, Hidden::Elsewhere(target))?;
            }
            _ => {}
        }
        Ok(true)
    }

    /// The best that any namespace has for these ends, and which that is.
    fn search(&self, ends: &Ends, interface: u32) -> Result<Option<(Found, Backend)>> {
        let address = ends.server().ip();
        let containers = self.topology.containers_with(address).map(|at| at.namespace);
        let mut best: Option<(Found, Backend)> = None;
        for namespace in containers.chain([NamespaceId::OWN]) {
            let backend = Backend::new(namespace, ends.server, ends.server_port());
            let found = self.tables.prober.probe(*ends, backend, interface)?;
            // A listener with no address of its own is found for any.
            let is_its_own = namespace != NamespaceId::OWN || self.topology.is_own(address);
            if (found.is_connection() || is_its_own)
                && found > best.map_or(Found::Nothing, |(best, _)| best)
            {
                best = Some((found, backend));
            }
        }
        Ok(best)
    }

    fn backends(&self, key: &ServerKey) -> impl Iterator<Item = &Backend> {
        self.learned.get(key).into_iter().flat_map(|server| &server.backends)
    }

    fn was_container(&self, key: &ServerKey, address: IpAddr) -> bool {
        self.backends(key).any(|backend| backend.address == address.into())
    }

    fn has_listener(&self, key: &ServerKey) -> Result<bool> {
        let nobody = Ends { family: key.family, ..Ends::NONE };
        for &backend in self.backends(key) {
            if self.tables.prober.probe(nobody, backend, 0)? == Found::Listener {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn see(&mut self, key: ServerKey, backend: Backend) -> Result<()> {
        if !self.backends(&key).any(|known| *known == backend) {
            self.make_room(&key)?;
            let Self { learned, topology, .. } = self;
            let backends = &mut learned.entry(key).or_default().backends;
            backends.retain(|known| {
                let mut containers = topology.containers_with(known.address.to_ip(key.family));
                known.namespace == NamespaceId::OWN
                    || containers.any(|container| container.namespace == known.namespace)
            });
            if backends.len() == BACKENDS {
                return self.hide(key, Hidden::TooManyBackends);
            }
            backends.insert(0, backend);
            self.has_news |=
                backend != Backend::new(NamespaceId::OWN, key.address, key.port as u16);
        }
        let server = self.learned.entry(key).or_default();
        if server.hidden.is_none_or(|why| matches!(why, Hidden::NoListener | Hidden::NoBackend))
            || since(server.at) > STAYS_HIDDEN
        {
            (server.hidden, server.at) = (None, now());
        }
        self.publish(key)
    }

    fn hide(&mut self, key: ServerKey, why: Hidden) -> Result<()> {
        self.make_room(&key)?;
        let server = self.learned.entry(key).or_default();
        (server.hidden, server.at) = (Some(why), now());
        self.publish(key)
    }

    /// A scan of the network behind a router displaces only others that are hidden.
    fn make_room(&mut self, key: &ServerKey) -> Result<()> {
        if self.learned.len() < MOST_LEARNED || self.learned.contains_key(key) {
            return Ok(());
        }
        let oldest = self.learned.iter().min_by_key(|(_, it)| (!it.backends.is_empty(), it.at));
        let Some((&oldest, _)) = oldest else { return Ok(()) };
        self.learned.remove(&oldest);
        self.publish(oldest)
    }

    /// From the connections that are open already.
    pub fn learn_from(&mut self, candidates: &[Candidate]) -> Result<()> {
        // A container that is newer than the topology would be dropped again.
        self.refresh()?;
        let had_news = self.has_news;
        for candidate in candidates.iter().filter(|it| it.ends != it.translated) {
            let key = ServerKey::of(&candidate.ends);
            let backend = Backend { client_port: 0, ..candidate.backend() };
            if !self.backends(&key).any(|known| *known == backend)
                && self.tables.prober.probe(candidate.translated, backend, 0)?.is_connection()
            {
                self.see(key, backend)?;
            }
        }
        self.has_news = had_news;
        Ok(())
    }

    /// For each rule, why its limit cannot see some or all of the server's sockets.
    pub fn blind_spots<'a>(
        &self,
        rules: impl Iterator<Item = &'a Rule>,
    ) -> Result<Vec<Option<String>>> {
        let mut listeners = diag::listeners()?;
        listeners.retain(|at| !at.ip().is_loopback() || self.topology.is_outside(at.ip()));
        rules.map(|rule| self.blind_spot(rule, &listeners)).collect()
    }

    fn blind_spot(&self, rule: &Rule, listeners: &[SocketAddr]) -> Result<Option<String>> {
        let own = || {
            self.learned.iter().filter(|(key, _)| {
                rule.ports.contains(key.port as u16)
                    && rule.covers_destination(address_of(key).ip())
            })
        };
        let hidden = own().filter_map(|(key, server)| Some((server.at, key, server.hidden?)));
        if let Some((_, key, why)) = hidden.max_by_key(|&(at, ..)| at) {
            return Ok(Some(why.in_words(address_of(key))));
        }
        let mut is_served = listeners.iter().any(|at| rule.ports.contains(at.port()));
        for (key, _) in own() {
            is_served = is_served || self.has_listener(key)?;
        }
        Ok((!is_served).then(|| {
            format!(
                "max_open cannot see a server on {}, and refuses nobody until it does. It finds a \
                 container's at the first connection, but none on another machine",
                rule.ports
            )
        }))
    }
}

impl Hidden {
    fn in_words(self, server: SocketAddr) -> String {
        let why = match self {
            Self::Elsewhere(at) if at == server => {
                "it is on another machine; run the limiter there".to_owned()
            }
            Self::Elsewhere(at) => {
                format!("it is forwarded to {at}, on another machine; run the limiter there")
            }
            Self::SourceTranslated => {
                "NAT changes the clients' addresses; publish it without masquerading".to_owned()
            }
            Self::TooManyBackends => format!("it has more than {BACKENDS} backends"),
            Self::NoListener | Self::NoBackend => {
                "no listener shows for it. It may be bound to another device, or \
                                 be behind a load balancer or a sandbox"
                    .to_owned()
            }
        };
        format!("max_open cannot see the sockets of {server}, and refuses nobody there: {why}")
    }
}

fn thread_cpu_time() -> nix::Result<Duration> {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from)
}
