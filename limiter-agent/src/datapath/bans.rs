//! Bans and allowances, in the kernel.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use limiter_common::{
    bans::{
        FILTER_WORDS, PORT_INDEXES, PORT_SETS, Prefix, TrieValue, port_index, region, region_offset,
    },
    rule::Slot,
    state::Family,
    time::{Moment, Span},
};
use limiter_policy::{Protocol, Services};
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{
    banned_ports::BannedPorts,
    declared::{ALLOWANCES, BAN_FILTER, BANS, Maps},
    maps::SharedMaps,
    store::Store,
    sys::Table,
};

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ListKind {
    Ban,
    Allowance,
}

pub struct Listing<'a> {
    pub prefix: IpNet,
    /// `None` is every IP packet.
    pub services: Option<&'a Services>,
    pub time_left: Option<Duration>,
}

pub struct BanMaps {
    /// By [`ListKind`].
    tries: [Table<Prefix, TrieValue>; 2],
    filter: Table<u32, u64>,
    /// What `filter` holds.
    filter_words: Vec<u64>,
    by_port: Arc<BannedPorts>,
    /// The lists of ports, by their bits there.
    port_sets: [Option<Services>; PORT_SETS],
    store: Arc<Store>,
}

impl BanMaps {
    pub(super) fn new(maps: &SharedMaps) -> Result<Self> {
        Ok(Self {
            tries: [maps.open(BANS)?, maps.open(ALLOWANCES)?],
            filter: maps.open(BAN_FILTER)?,
            filter_words: vec![0; FILTER_WORDS as usize],
            by_port: maps.banned_ports.clone(),
            port_sets: [const { None }; PORT_SETS],
            store: maps.store.clone(),
        })
    }

    /// `None` if the ports have no bit.
    fn key(&self, prefix: IpNet, services: Option<&Services>) -> Option<Prefix> {
        let key = Prefix::new(
            prefix.addr().into(),
            Family::of(prefix.addr()),
            prefix.prefix_len().into(),
        );
        let Some(ports) = services else { return Some(key) };
        let bit = self.port_sets.iter().position(|set| set.as_ref() == Some(ports))?;
        Some(key.in_set(Slot::of_position(bit)))
    }

    /// `in_use` has every list of ports that any entry names. The tries come last, since a filter that
    /// says too much costs only time.
    pub fn set<'a>(
        &mut self,
        kind: ListKind,
        in_use: &[Services],
        listings: impl Iterator<Item = Listing<'a>>,
    ) -> Result<()> {
        self.assign_bits(in_use)?;
        let (now, mut words, mut families) =
            (self.store.clock.now(), self.filter_words.clone(), [0; 2]);
        let mut entries = Vec::new();
        for Listing { prefix, services, time_left } in listings {
            let key = self.key(prefix, services).context("bans name too many lists of ports")?;
            mark_regions(prefix, &mut words);
            families[key.family.index()] = u64::MAX;
            let ends = time_left.map_or(Moment(u64::MAX), |left| now + Span::saturating_from(left));
            entries.push((key, TrieValue { ends, bits: key.bits.into() }));
        }
        if entries.is_empty() {
            return Ok(());
        }
        self.set_filter(words)?;
        self.tries[kind as usize].set_all(entries)?;

        let signals = &self.store.signals;
        signals
            .has_listings
            .iter()
            .zip(families)
            .for_each(|(word, bits)| _ = word.fetch_or(bits, SeqCst));
        signals.has_bans.fetch_or((kind == ListKind::Ban).into(), SeqCst);
        signals.invalidate_cache();
        Ok(())
    }

    fn assign_bits(&mut self, in_use: &[Services]) -> Result<()> {
        let mut sets = self.port_sets.clone();
        for ports in
            in_use.iter().filter(|&ports| !self.port_sets.iter().flatten().any(|set| set == ports))
        {
            let is_free =
                |set: &&mut Option<Services>| set.as_ref().is_none_or(|set| !in_use.contains(set));
            *sets.iter_mut().find(is_free).context("bans name too many lists of ports")? =
                Some(ports.clone());
        }
        if sets == self.port_sets {
            return Ok(());
        }
        let (mut words, mut all) = (vec![0; PORT_INDEXES as usize], 0);
        for (bit, services) in
            sets.iter().enumerate().filter_map(|(bit, set)| Some((bit, set.as_ref()?)))
        {
            for protocol in services.protocols().iter() {
                let is_udp = match protocol {
                    Protocol::Tcp => false,
                    Protocol::Udp => true,
                    Protocol::Icmp => bail!("a ban cannot name ICMP"),
                };
                services
                    .ports
                    .iter()
                    .for_each(|port| words[port_index(port, is_udp) as usize] |= 1 << bit);
            }
            all |= 1 << bit;
        }
        self.by_port.set(words)?;
        self.store.signals.port_sets.store(all, SeqCst);
        self.port_sets = sets;
        Ok(())
    }

    pub fn remove(
        &mut self,
        kind: ListKind,
        prefix: IpNet,
        services: Option<&Services>,
    ) -> Result<()> {
        let Some(key) = self.key(prefix, services) else { return Ok(()) };
        self.tries[kind as usize].remove(&key)?;
        Ok(())
    }

    pub fn note_no_bans(&mut self) {
        self.store.signals.has_bans.store(0, SeqCst);
    }

    /// Takes the lookups off every packet's way.
    pub fn note_nothing_listed(&mut self) {
        self.store.signals.has_listings.iter().for_each(|word| word.store(0, SeqCst));
        // A word that stays set costs only time, and is written again when it is next needed.
        let cleared = vec![0; FILTER_WORDS as usize];
        self.set_filter(cleared.clone()).ok();
        self.filter_words = cleared;
    }

    fn set_filter(&mut self, words: Vec<u64>) -> Result<()> {
        let changed = (0..).zip(words.iter().copied()).zip(&self.filter_words);
        self.filter.set_all(changed.filter(|((_, new), old)| new != *old).map(|(new, _)| new))?;
        self.filter_words = words;
        Ok(())
    }
}

fn mark_regions(prefix: IpNet, words: &mut [u64]) {
    let family = Family::of(prefix.addr());
    let [first, last] = match u32::from(prefix.prefix_len()) < region_offset(family) {
        true => [0, u16::MAX],
        false => [prefix.network(), prefix.broadcast()].map(|end| region(end.into(), family)),
    };
    for region in (first..=last).map(u32::from) {
        words[(region / u64::BITS) as usize] |= 1 << (region % u64::BITS);
    }
}
