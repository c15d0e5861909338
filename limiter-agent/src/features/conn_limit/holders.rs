//! The connections that are open now, whatever the rules: who holds them, and ending them.

use std::{
    collections::{HashMap, HashSet},
    sync::OnceLock,
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use limiter_common::{
    open::Found,
    state::RuleId,
    tcp::{ends::Ends, splice::Injection},
};
use limiter_policy::{Policy, Protocol, Rule};
use parking_lot::Mutex;

use super::{ConnLimits, Holding};
use crate::{
    datapath::{Approach, Buckets, Multipath, Prober, keys_of, wait_for_running_programs},
    host::{
        interfaces::Details,
        sockets::{self, Candidate, Home, Route, Topology, conntrack, diag},
    },
};

/// A segment that was under way can move a connection's numbers past a reset, or complete a handshake.
const ATTEMPTS: usize = 3;
/// The kernel aborts a Multipath TCP connection on a worker thread.
const TIME_TO_ABORT: Duration = Duration::from_millis(30);
/// Listing more would hold up a ban for over a tenth of a second.
const MOST_FLOWS_TO_COUNT: u64 = 50_000;

/// The connections that a ban cuts off.
pub struct Banned<'a> {
    /// If given, it holds all of their peers.
    pub peers: Option<IpNet>,
    pub includes: &'a dyn Fn(&Ends) -> bool,
    /// It depends on their ports, which NAT on the host may have changed.
    pub is_by_port: bool,
}

pub struct Closing {
    pub closed: u64,
    pub open: u64,
    /// Why the server may still have some Multipath TCP connection, although its subflow is closed.
    pub multipath_error: Option<anyhow::Error>,
}

/// A container's segment goes straight to it. The host's arrives as the client's do, and so meets the same NAT.
fn approach(connection: &Candidate) -> Result<Approach> {
    let (ends, mac, interface, is_inbound) = match &connection.home {
        Home::Container(container) => (connection.translated, container.mac()?, container.outer, 0),
        Home::Host(_) => {
            let bound = Some(connection.interface()).filter(|&index| index != 0);
            let route = Route::to(connection.ends.client().ip(), bound)
                .context("no route to the client")?;
            (connection.ends, Details::of(route.interface)?.mac, route.interface, 1)
        }
    };
    Ok(Approach { ends, mac, way: Injection { interface, is_inbound } })
}

/// The programs are loaded when a container first has a connection to look at.
#[derive(Default)]
pub struct Holders {
    prober: OnceLock<Prober>,
    /// Unset until a ban first closes a connection. Held for all of a closing, so that they take turns.
    multipath: Mutex<Option<Option<Multipath>>>,
}

impl Holders {
    fn prober(&self) -> Result<&Prober> {
        match self.prober.get() {
            Some(prober) => Ok(prober),
            None => Prober::load().map(|prober| self.prober.get_or_init(|| prober)),
        }
    }

    fn only_open(&self, candidates: Vec<Candidate>) -> Result<Vec<Candidate>> {
        let (mut open, mut seen) = (Vec::new(), HashSet::new());
        for candidate in candidates {
            let is_open = match &candidate.home {
                Home::Host(socket) => !socket.is_half_open(),
                Home::Container(container) => {
                    seen.insert((candidate.translated, container.namespace))
                        && self.prober()?.probe(candidate.translated, candidate.backend(), 0)?
                            == Found::Open
                }
            };
            open.extend(is_open.then_some(candidate));
        }
        Ok(open)
    }

    /// Of every key under the rules for TCP that have no limit to count them.
    pub fn without_limit(&self, limits: &ConnLimits, policy: &Policy) -> Result<Vec<Holding>> {
        let has_no_limit =
            |rule: &&Rule| rule.max_open.is_none() && rule.protocols.contains(Protocol::Tcp);
        let rules: Vec<_> = policy.rules.iter().filter(has_no_limit).collect();
        if rules.is_empty() {
            return Ok(Vec::new());
        }
        let is_wanted =
            |ends: &Ends| rules.iter().any(|rule| rule.ports.contains(ends.server_port()));
        let listening: Vec<_> = diag::listeners()?.iter().map(|at| at.port()).collect();
        // The host has opened the others itself.
        let is_inbound = |it: &Candidate| {
            !matches!(it.home, Home::Host(_)) || listening.contains(&it.translated.server_port())
        };
        let open = self.only_open(sockets::survey(&limits.topology()?, None, true, is_wanted)?)?;
        let ends: Vec<_> = open.into_iter().filter(is_inbound).map(|it| it.ends).collect();
        let of_rule = |rule: &&Rule| {
            let mut counts = HashMap::<_, u32>::new();
            let keys = keys_of(policy, rule, RuleId::default(), &ends).into_iter().flatten();
            keys.for_each(|key| *counts.entry(key).or_default() += 1);
            Vec::from_iter(counts.iter().map(|(key, &open)| Holding::new(policy, rule, key, open)))
        };
        Ok(rules.iter().flat_map(of_rule).collect())
    }

    /// How many there are, and whether that is all of them.
    pub fn count(&self, limits: &ConnLimits, banned: &Banned) -> Result<(u64, bool)> {
        let topology = limits.topology()?;
        let needs_nat = banned.is_by_port || topology.has_containers();
        let is_whole = !needs_nat || conntrack::flows() <= MOST_FLOWS_TO_COUNT;
        let found =
            sockets::survey(&topology, banned.peers, needs_nat && is_whole, banned.includes)?;
        Ok((self.only_open(found)?.len() as u64, is_whole))
    }

    /// Ends them. Their packets must be dropped by now.
    pub fn close(
        &self,
        limits: &ConnLimits,
        buckets: &Buckets,
        banned: &Banned,
    ) -> Result<Closing> {
        let topology = limits.topology()?;
        let mut open = self.all_of(limits, &topology, banned)?;
        let at_first = open.len();
        let multipath_error = self.abort_multipath(&open, buckets).err();
        for _ in 0..ATTEMPTS {
            if !open.is_empty() {
                self.end(&open)?;
                open = self.all_of(limits, &topology, banned)?;
            }
        }
        let closed = at_first.saturating_sub(open.len()) as u64;
        Ok(Closing { closed, open: open.len() as u64, multipath_error })
    }

    /// Aborts the Multipath TCP connections of which any of these is a subflow.
    fn abort_multipath(&self, connections: &[Candidate], buckets: &Buckets) -> Result<()> {
        let mut multipath = self.multipath.lock();
        if multipath.is_none() && !connections.is_empty() {
            *multipath = Some(Multipath::load()?);
        }
        let Some(Some(multipath)) = &*multipath else { return Ok(()) };
        let own_segments = buckets.allow_own_segments();
        let mut left: Vec<_> = connections.iter().collect();
        for attempt in 0..=ATTEMPTS {
            let mut subflows = Vec::new();
            for connection in left {
                let socket = (connection.translated, connection.backend(), connection.interface());
                let Some(key) = multipath.key(socket.0, socket.1, socket.2)? else { continue };
                ensure!(attempt < ATTEMPTS, "the server did not take MP_FASTCLOSE");
                self.prober()?.fast_close(
                    socket,
                    key,
                    own_segments.window,
                    &approach(connection)?,
                )?;
                subflows.push(connection);
            }
            if !subflows.is_empty() {
                sleep(TIME_TO_ABORT * (1 << attempt));
            }
            left = subflows;
        }
        Ok(())
    }

    fn all_of(
        &self,
        limits: &ConnLimits,
        topology: &Topology,
        banned: &Banned,
    ) -> Result<Vec<Candidate>> {
        wait_for_running_programs();
        let mut found = sockets::survey(topology, banned.peers, true, banned.includes)?;
        let counted = limits.in_containers(topology, banned.includes)?;
        found.extend(counted);
        self.only_open(found)
    }

    fn end(&self, connections: &[Candidate]) -> Result<()> {
        connections.iter().try_for_each(|connection| match &connection.home {
            Home::Host(socket) => socket.destroy().context(
                "the kernel would not close a socket; that takes CONFIG_INET_DIAG_DESTROY",
            ),
            Home::Container(container) => {
                let (ends, backend) = (connection.translated, connection.backend());
                self.prober()?.reset(ends, backend, container.outer, container.mac()?)
            }
        })
    }
}
