//! Runs a capture through the real kernel program, on the capture's own clock.

mod capture;
mod clock;
mod copies;
mod frame;
mod headers;
mod link;
mod report;
mod tally;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use limiter_common::counters::Exception;
use limiter_policy::{
    MaxKeys, Policy,
    text::{counted, quoted},
};

pub use self::capture::{Capture, Record};
use self::{
    clock::Clock,
    frame::{Frame, Framer},
    report::ReplayReport,
    tally::Tally,
};
use crate::datapath::{Judgement, Options, Outcome, Simulator};

/// A packet that something has judged.
pub struct Seen {
    pub judgement: Judgement,
    pub time: Duration,
    /// The source's and the destination's. They mean nothing unless a rule for TCP or UDP has judged the packet.
    pub ports: Option<[u16; 2]>,
}

pub struct Run {
    simulator: Simulator,
    clock: Clock,
    framer: Framer,
    tally: Tally,
    packets: u64,
    ignored: u64,
}

impl Run {
    pub fn new(policy: Policy, max_keys: MaxKeys) -> Result<Self> {
        let framer =
            Framer::new(policy.rules.iter().any(|rule| !rule.unit().charges_every_packet()));
        let simulator =
            Simulator::new(policy, Options { challenges: false, ..Options::sized(max_keys) })?;
        let tally = Tally::new(simulator.policy());
        let clock = Clock::default();
        Ok(Self { simulator, clock, framer, tally, packets: 0, ignored: 0 })
    }

    pub fn packets(&self) -> u64 {
        self.packets
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.simulator.policy()
    }

    /// `None` if nothing judged the packet.
    pub fn judge(&mut self, record: &Record) -> Result<Option<Outcome>> {
        let Some(Seen { judgement, time, .. }) = self.examine(record)? else { return Ok(None) };
        judgement.source.inspect(|&source| self.tally.add(source, &judgement.rulings, time));
        Ok(Some(judgement.outcome))
    }

    /// The same, but it is left out of the report's tallies.
    pub fn examine(&mut self, record: &Record) -> Result<Option<Seen>> {
        self.packets += 1;
        let time = self.clock.advance(record.timestamp);
        if let Some(Frame { bytes, length }) = self.framer.frame(record, time) {
            self.simulator.state_length(length);
            let judgement = self.simulator.explain(bytes, time)?;
            if judgement.source.is_some() {
                return Ok(Some(Seen { judgement, time, ports: headers::ports(bytes) }));
            }
        }
        self.ignored += 1;
        Ok(None)
    }

    pub fn warnings(&self, cut_off: bool) -> Result<Vec<String>> {
        let mut warnings = self.framer.warnings()?;
        if cut_off {
            let read = counted(self.packets, "packet");
            warnings.push(format!("the capture is cut off or damaged after {read}"));
        }
        let exceptions = self.simulator.counters.stats()?.totals.exceptions;
        if let unseen @ 1.. = exceptions[Exception::UnseenHeader as usize] {
            warnings.push(format!(
                "the headers of {} were cut short or missing, so some keys are unknown; capture with -s 0, after `ethtool -K IFACE gro off`",
                counted(unseen, "request")
            ));
        }
        let policy = self.simulator.policy();
        warnings.extend(policy.rules.iter().filter(|rule| rule.challenge.is_some()).map(|rule| {
            format!(
                "rule {}: a capture cannot show who would answer a challenge, so each SYN was judged as \
                 if its handshake had completed; a forged one would have been charged to nobody",
                quoted(&rule.name)
            )
        }));
        warnings.extend(policy.rules.iter().filter(|rule| rule.max_open.is_some()).map(|rule| {
            format!(
                "rule {}: a capture cannot show the server's sockets, so max_open refused nobody; \
                 try it with dry_run, and `top --by open`",
                quoted(&rule.name)
            )
        }));
        warnings.extend(self.clock.warnings());
        warnings.extend(self.tally.warnings());
        Ok(warnings)
    }

    pub fn finish(self, cut_off: bool) -> Result<ReplayReport> {
        let (stats, warnings) = (self.simulator.counters.stats()?, self.warnings(cut_off)?);
        Ok(ReplayReport::new(self.packets, self.ignored, &stats, &self.tally, warnings))
    }
}
