//! The agent's part in `max_open`. It puts the connections that are open already on the kernel's
//! lists, clears away those that are over, and has [`servers`] tell the kernel where the sockets are.
//! [`holders`] finds and ends an address's connections, with or without a limit.

mod flows;
pub mod holders;
mod servers;
mod task;
mod tracer;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use limiter_common::{
    state::{Key, RuleId},
    tcp::ends::Ends,
};
use limiter_policy::{Policy, Rule, text::quoted};
use parking_lot::Mutex;

use self::servers::{Protected, Servers};
pub use self::{task::keep_counting, tracer::Tracer};
use crate::{
    datapath::{OpenTables, cap_id, key_label, key_of, keys_of},
    features::events::Log,
    host::sockets::{self, Candidate, Home, Topology},
};

/// The state of one rule's `max_open`.
#[derive(Clone, Default)]
pub struct Standing {
    pub open: u64,
    /// Why it cannot see some or all of the server's sockets.
    pub blind: Option<String>,
}

/// What one key holds under one rule.
pub struct Holding {
    pub rule: String,
    pub key: String,
    pub open: u32,
    pub max_open: Option<u32>,
}

impl Holding {
    fn new(policy: &Policy, rule: &Rule, key: &Key, open: u32) -> Self {
        let key = key_label(policy, rule, key);
        Self { rule: rule.name.clone(), key, open, max_open: rule.max_open }
    }
}

/// A policy, and the id of each limit in it by its rule's position.
#[derive(Clone)]
struct LimitedRules(Arc<Policy>, Vec<(usize, RuleId)>);

impl LimitedRules {
    fn of(policy: &Arc<Policy>) -> Self {
        let limited = policy.rules.iter().enumerate().filter(|(_, rule)| rule.max_open.is_some());
        Self(policy.clone(), limited.map(|(at, rule)| (at, cap_id(policy, rule))).collect())
    }

    fn rules(&self) -> impl Iterator<Item = (&Rule, RuleId)> {
        self.1.iter().map(|&(position, id)| (&self.0.rules[position], id))
    }

    fn rule(&self, id: RuleId) -> Option<&Rule> {
        self.rules().find_map(|(rule, own)| (own == id).then_some(rule))
    }
}

#[derive(Default)]
struct State {
    in_force: Option<LimitedRules>,
    /// While a start or a reload is under way.
    coming: Option<LimitedRules>,
    /// Some connections may be on no list.
    needs_seeding: bool,
    /// By rule.
    standings: BTreeMap<String, Standing>,
}

struct Kernel {
    tables: Arc<OpenTables>,
    servers: Arc<Mutex<Servers>>,
}

pub struct ConnLimits {
    interfaces: Protected,
    events: Log,
    /// Made when a rule first has a limit.
    kernel: OnceLock<Kernel>,
    state: Mutex<State>,
}

impl ConnLimits {
    pub fn new(events: Log) -> Self {
        let interfaces = Protected::default();
        Self { interfaces, events, kernel: OnceLock::new(), state: Mutex::default() }
    }

    /// Sets the names of the protected interfaces. Call it before attaching to a new one.
    pub fn protect(&self, names: Vec<String>) {
        let old = std::mem::replace(&mut *self.interfaces.lock(), names.clone());
        if old != names {
            self.seed_again();
        }
    }

    pub fn topology(&self) -> Result<Topology> {
        Ok(Topology::read(&self.interfaces.lock().clone())?)
    }

    /// Call this before a `policy` with `max_open` meets a packet. The first call gives `start_tracer`
    /// a [`Tracer`] to run.
    pub fn prepare(
        &self,
        policy: &Arc<Policy>,
        tables: Arc<OpenTables>,
        start_tracer: impl FnOnce(Tracer) -> std::io::Result<()>,
    ) -> Result<()> {
        if self.kernel.get().is_none() {
            let servers = Servers::new(tables.clone(), self.interfaces.clone())?;
            let servers = Arc::new(Mutex::new(servers));
            start_tracer(Tracer::new(tables.samples()?, servers.clone()))?;
            self.kernel.get_or_init(|| Kernel { tables, servers });
        }
        let coming = LimitedRules::of(policy);
        let mut state = self.state.lock();
        let is_known = |id| state.in_force.as_ref().is_some_and(|old| old.rule(id).is_some());
        let is_new = !coming.rules().all(|(_, id)| is_known(id));
        // Even an old limit may now cover a source that was allowed.
        state.needs_seeding = true;
        state.coming = Some(coming.clone());
        drop(state);
        // If this fails it is tried again, and logged then.
        if is_new && let Err(error) = self.seed(&coming) {
            log::debug!("cannot count the connections that are open already: {error:#}");
        }
        Ok(())
    }

    /// Call this after each start or reload, with the policy that is then in force.
    pub fn settle(&self, policy: &Arc<Policy>) {
        let in_force = Some(LimitedRules::of(policy));
        let mut state = self.state.lock();
        (state.in_force, state.coming) = (in_force, None);
        drop(state);
        if let Err(error) = self.tend() {
            log::error!("cannot count the open connections: {error:#}");
        }
    }

    /// Adds the connections that are open already to the kernel's table. False if some found no room.
    fn seed(&self, limited: &LimitedRules) -> Result<bool> {
        let Some(Kernel { tables, servers }) = self.kernel.get() else { return Ok(true) };
        let is_limited =
            |ends: &Ends| limited.rules().any(|(rule, _)| rule.ports.contains(ends.server_port()));
        let mut candidates = sockets::survey(&self.topology()?, None, true, is_limited)?;
        // The kernel program cannot follow a connection whose source is translated.
        candidates.retain(|candidate| candidate.ends.client == candidate.translated.client);
        servers.lock().learn_from(&candidates)?;
        let ends: Vec<_> = candidates.iter().map(|candidate| candidate.ends).collect();
        let mut is_whole = true;
        for (rule, id) in limited.rules() {
            for (key, candidate) in
                keys_of(&limited.0, rule, id, &ends).into_iter().zip(&candidates)
            {
                let Some(key) = key else { continue };
                let (backend, interface) = (candidate.backend(), candidate.interface());
                is_whole &= tables.adopt_connection(key, candidate.ends, backend, interface)?;
            }
        }
        Ok(is_whole)
    }

    /// Has the next [`Self::tend`] look for open connections that the kernel has not counted.
    pub fn seed_again(&self) {
        self.state.lock().needs_seeding = true;
    }

    /// Removes closed connections, adds missing ones, and logs when a rule loses or regains sight of
    /// its server. Call it about once a second.
    pub fn tend(&self) -> Result<()> {
        let Some(Kernel { servers, .. }) = self.kernel.get() else { return Ok(()) };
        let has_learned = servers.lock().take_news();
        let (limited, needs_seeding) = {
            let state = &mut *self.state.lock();
            let Some(limited) = state.in_force.clone() else { return Ok(()) };
            state.needs_seeding |= has_learned;
            (limited, state.coming.is_none() && std::mem::take(&mut state.needs_seeding))
        };
        let seeded = if needs_seeding { self.seed(&limited) } else { Ok(true) };
        self.state.lock().needs_seeding |= !matches!(seeded, Ok(true));

        let mut open = BTreeMap::<RuleId, u64>::new();
        self.sweep(|key, count| *open.entry(key.rule).or_default() += u64::from(count))?;
        let blind = servers.lock().blind_spots(limited.rules().map(|(rule, _)| rule))?;
        let standings = limited.rules().zip(blind).map(|((rule, id), blind)| {
            (rule.name.clone(), Standing { open: open.get(&id).copied().unwrap_or(0), blind })
        });
        self.publish(&limited, standings.collect());
        seeded.map(drop)
    }

    fn publish(&self, of: &LimitedRules, standings: BTreeMap<String, Standing>) {
        let mut state = self.state.lock();
        if !state.in_force.as_ref().is_some_and(|in_force| Arc::ptr_eq(&in_force.0, &of.0)) {
            return;
        }
        for (name, Standing { blind, .. }) in &standings {
            let was_blind = state.standings.get(name).is_some_and(|old| old.blind.is_some());
            match (was_blind, blind) {
                (false, Some(why)) => {
                    self.events.warn("blind", format!("rule {}: {why}", quoted(name)))
                }
                (true, None) => self.events.inform(
                    "sighted",
                    format!("rule {}: max_open sees the server now", quoted(name)),
                ),
                _ => {}
            }
        }
        state.standings = standings;
    }

    fn running(&self) -> Option<(&Kernel, LimitedRules)> {
        self.kernel.get().zip(self.state.lock().in_force.clone())
    }

    fn sweep(&self, visit: impl FnMut(Key, u32)) -> Result<()> {
        let is_kept = |key: &Key| {
            let state = self.state.lock();
            state
                .in_force
                .iter()
                .chain(&state.coming)
                .any(|limited| limited.rule(key.rule).is_some())
        };
        self.kernel.get().map_or(Ok(()), |kernel| kernel.tables.sweep(is_kept, visit))
    }

    /// As of the last second or so. `None` for a rule with no limit.
    pub fn standing(&self, rule: &Rule) -> Option<Standing> {
        let known = self.state.lock().standings.get(&rule.name).cloned();
        rule.max_open.map(|_| known.unwrap_or_default())
    }

    /// The containers' connections that the limits have counted, and that conntrack may have forgotten.
    fn in_containers(
        &self,
        topology: &Topology,
        is_wanted: impl Fn(&Ends) -> bool,
    ) -> Result<Vec<Candidate>> {
        let (mut counted, Some(kernel)) = (Vec::new(), self.kernel.get()) else {
            return Ok(Vec::new());
        };
        kernel.tables.for_each_found(|ends, backend| {
            let translated = backend.translate(&ends);
            let mut containers = topology.containers_with(translated.server().ip());
            let container = containers.find(|container| container.namespace == backend.namespace);
            let home = container.filter(|_| is_wanted(&ends)).cloned().map(Home::Container);
            counted.extend(home.map(|home| Candidate { ends, translated, home }));
        })?;
        Ok(counted)
    }

    /// How many connections the tables can hold.
    pub fn capacity(&self) -> Option<u64> {
        self.kernel.get().map(|kernel| kernel.tables.capacity())
    }

    /// Of every key under every limit, at this moment.
    pub fn holdings(&self) -> Result<Vec<Holding>> {
        let Some((_, limited)) = self.running() else { return Ok(Vec::new()) };
        let mut holdings = Vec::new();
        self.sweep(|key, open| {
            let rule = limited.rule(key.rule);
            holdings.extend(rule.map(|rule| Holding::new(&limited.0, rule, &key, open)));
        })?;
        Ok(holdings)
    }

    /// Under each limit that applies to `address`.
    pub fn holdings_of(&self, address: IpAddr) -> Result<Vec<Holding>> {
        let Some((kernel, limited)) = self.running() else { return Ok(Vec::new()) };
        let holding = |(rule, id)| {
            let key = key_of(&limited.0, rule, id, address)?;
            Some(kernel.tables.held_by(key).map(|open| Holding::new(&limited.0, rule, &key, open)))
        };
        limited.rules().filter_map(holding).collect()
    }
}
