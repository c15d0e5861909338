//! Forgetting the connections that are over, and no others, and rotating the secret.
//!
//! The server's socket may be in a container or on another host, so the only way to learn of it that
//! works everywhere is to ask it, with a keep-alive in the client's name.

use std::{collections::HashMap, sync::atomic::Ordering::Relaxed};

use anyhow::Result;
use limiter_common::{
    tcp::{cookie::Epoch, ends::Ends, splice::Splice},
    time::{Moment, Span},
};

use super::{
    frames::Frames,
    openings::{self, Help},
    refused,
    table::Splices,
};

/// A server that has not answered gets the SYN again, until the client is told that it failed.
const RETRY_AFTER: Span = Span::seconds(1);
const GIVE_UP_AFTER: Span = Span::seconds(30);
const LEASE: Span = Span::seconds(5);
/// In case the last ACK was lost.
const LINGER: Span = Span::seconds(5);
/// Less than the five minutes for which conntrack keeps a connection whose client has vanished.
const PROBE_AFTER: Span = Span::seconds(240);
/// The same after the server's FIN, when conntrack keeps it for only one, or while the table is nearly
/// full. Also between probes that get no answer.
const PROBE_SOON: Span = Span::seconds(10);
/// A ban or a firewall can keep probes from a live socket, so silence says little.
const LONGEST_SILENCE: Span = Span::seconds(24 * 3600);

#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    pub open: u64,
    /// Since the last census: handshakes that the server never answered, and packets that the kernel
    /// could not rewrite.
    pub unanswered: u64,
    pub not_rewritten: u64,
}

/// Those that a server has left unanswered since it was last `heard`.
#[derive(Clone, Copy)]
struct Probes {
    heard: u64,
    first: Moment,
    last: Option<Moment>,
}

#[derive(Default)]
pub struct Tender {
    epoch: Option<Epoch>,
    probed: HashMap<Ends, Probes>,
    helped: HashMap<Ends, Help>,
    is_crowded: bool,
}

impl Tender {
    pub fn tend(&mut self, splices: &Splices, now: Moment) -> Result<Census> {
        let epoch = Epoch::at(now);
        if self.epoch.replace(epoch) != Some(epoch) {
            splices.replace_secret(Epoch(epoch.0 + 2).secret_index())?;
        }
        let forget = |ends, seen: &Splice<u64>| {
            // The ports may have been used again since the batch was read.
            let is_same =
                matches!(splices.table.get(&ends), Ok(Some(it)) if it.heard == seen.heard);
            is_same && splices.table.remove(&ends).unwrap_or(false)
        };
        splices.issuer.lease_ends.store((now + LEASE).0, Relaxed);
        let (mut census, mut probed, mut helped) =
            (Census::default(), HashMap::new(), HashMap::new());
        splices.table.for_each(|ends, splice| {
            let (silence, frames) = (now - Moment(splice.heard), Frames::of(ends, &splice));
            match splice.pending() {
                Some(handshake) if silence > GIVE_UP_AFTER => {
                    if forget(ends, &splice) {
                        census.unanswered += 1;
                        let reset = Splice { heard: now.0, has_server_reset: 1, ..splice };
                        // If that table is full, the one reset has to do.
                        splices.refused.set_all([(ends, reset)]).ok();
                        splices.injector.send(frames.reset_of_client(handshake))?;
                    }
                }
                Some(handshake) if silence > RETRY_AFTER => {
                    splices.injector.send(frames.handshake(handshake))?;
                }
                Some(_) => {}
                // The rules are judging its handshake at this moment.
                None if splice.heard == 0 => {}
                // It is an ordinary connection, one of whose segments passed for a cookie.
                None if splice.shift().is_none() => {
                    if !epoch.honours(Epoch::at(Moment(splice.heard))) {
                        forget(ends, &splice);
                    }
                }
                None if splice.is_over() => {
                    if silence > LINGER {
                        forget(ends, &splice);
                    }
                }
                None => {
                    census.open += 1;
                    let help = openings::help(splices, ends, &splice, self.helped.get(&ends), now)?;
                    helped.extend(help.map(|help| (ends, help)));
                    if !self.is_in_doubt(&splice, silence) {
                        return Ok(());
                    }
                    let mut probes = self.unanswered(ends, &splice, now);
                    if now - probes.first > LONGEST_SILENCE && forget(ends, &splice) {
                        return Ok(());
                    }
                    if probes.last.is_none_or(|last| now - last >= PROBE_SOON) {
                        splices.injector.send(frames.probe())?;
                        probes.last = Some(now);
                    }
                    probed.insert(ends, probes);
                }
            }
            anyhow::Ok(())
        })?;
        (self.probed, self.helped) = (probed, helped);
        refused::tend(splices, now)?;
        self.is_crowded = census.open >= u64::from(splices.table.capacity()) * 3 / 4;
        Ok(Census { not_rewritten: splices.issuer.failures.swap(0, Relaxed), ..census })
    }

    /// Whether to ask the server if it still has the connection.
    fn is_in_doubt(&self, splice: &Splice<u64>, silence: Span) -> bool {
        let is_ending = splice.has_server_finished != 0 || self.is_crowded;
        let patience = if is_ending { PROBE_SOON } else { PROBE_AFTER };
        silence > patience || splice.has_client_reset != 0
    }

    /// The count starts afresh whenever the server is heard.
    fn unanswered(&self, ends: Ends, splice: &Splice<u64>, now: Moment) -> Probes {
        let earlier = self.probed.get(&ends).filter(|probes| probes.heard == splice.heard);
        earlier.copied().unwrap_or(Probes { heard: splice.heard, first: now, last: None })
    }
}
