//! Syncing with the fleet, round by round, for as long as this node and Redis stay in step.

use std::{
    io,
    sync::mpsc::{self, Receiver, SyncSender, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use limiter_common::command::Target;

use super::{
    agreement,
    collector::{self, Collector, shard_of},
    connection::Connection,
    pause::unless_moving,
    report::SyncKind,
    shard::{FleetBuckets, KEYS_PER_CALL, Shard},
    status::Status,
};
use crate::datapath::SharedBuckets;

const ROUND: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_millis(500);
const REPORTS_PER_ROUND: usize = KEYS_PER_CALL;

/// Answered when a round that began after it has reached Redis, and dropped if that fails.
pub struct Request {
    pub refills: Vec<Target>,
    pub done: SyncSender<()>,
}

impl Request {
    fn answer(self) {
        // Whoever asked may have stopped waiting.
        self.done.try_send(()).ok();
    }
}

enum Phase {
    /// Reporting every bucket that this node has. The journal is skipped, as the next phase covers it.
    Pushing(Receiver<Target>),
    /// Reading every bucket that the fleet has.
    Pulling {
        shard: usize,
        cursor: u64,
    },
    Steady,
}

pub struct Session<'a> {
    pub status: &'a Status,
    pub buckets: &'a SharedBuckets,
    pub requests: &'a Receiver<Request>,
    pub connection: &'a mut Connection,
    pub shards: &'a mut [Shard],
    pub collector: &'a mut Collector,
}

impl Session<'_> {
    /// Ends without an error when the node has to catch up afresh.
    pub fn run(&mut self) -> Result<()> {
        let (buckets, version) = (self.buckets, self.buckets.lock().version());
        let (sender, receiver) = mpsc::sync_channel(REPORTS_PER_ROUND);
        thread::scope(|scope| {
            // A large table takes longer to read than the lease lasts.
            scope.spawn(move || {
                let send =
                    |target| sender.send(target).map_err(|_| io::ErrorKind::BrokenPipe.into());
                match buckets.for_each(send) {
                    Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                        log::error!("cannot tell the fleet of this node's buckets: {error:#}");
                    }
                    _ => {}
                }
            });
            self.sync_while_in_step(version, Phase::Pushing(receiver))
        })
    }

    fn sync_while_in_step(&mut self, version: u64, mut phase: Phase) -> Result<()> {
        let (mut heartbeat_due, mut compared_since) = (Instant::now(), 0);
        while self.buckets.lock().version() == version {
            let started = Instant::now();
            let heartbeat = started >= heartbeat_due;
            let requests: Vec<_> = self.requests.try_iter().collect();
            if heartbeat || !self.buckets.lock().rules().is_empty() {
                self.collect(&requests)?;
                phase = self.catch_up(phase)?;
                let in_step = self.exchange(&phase, heartbeat)?;
                self.status.renew_lease();
                let is_held_up = self.shards.iter().any(Shard::holds_up_a_refill);
                let reached =
                    requests.into_iter().filter(|it| it.refills.is_empty() || !is_held_up);
                reached.for_each(Request::answer);
                if !in_step {
                    thread::sleep(ROUND);
                    break;
                }
                if matches!(phase, Phase::Steady)
                    && self.collector.backlog.is_empty()
                    && !self.shards.iter().any(|shard| shard.pause.is_on())
                {
                    self.status.count(|health| health.complete_rounds += 1);
                }
            } else {
                requests.into_iter().for_each(Request::answer);
            }
            if heartbeat {
                self.compare_rules(&mut compared_since)?;
                heartbeat_due = started + HEARTBEAT;
            }
            if matches!(phase, Phase::Steady) {
                self.status.has_synced(version);
            }
            thread::sleep(ROUND.saturating_sub(started.elapsed()));
        }
        Ok(())
    }

    fn collect(&mut self, requests: &[Request]) -> Result<()> {
        let buckets = self.buckets.lock();
        let skipped = self.collector.read_dirty_keys(&buckets, self.shards)?;
        self.status.count(|health| health.reports_skipped += skipped);
        let refills = requests.iter().flat_map(|request| &request.refills).copied().collect();
        self.collector.report(&buckets, self.shards, SyncKind::Refill, refills)
    }

    fn catch_up(&mut self, phase: Phase) -> Result<Phase> {
        match phase {
            Phase::Pushing(receiver) => {
                self.shards.iter_mut().for_each(Shard::skip_journal);
                let wanted = REPORTS_PER_ROUND.saturating_sub(self.collector.backlog.regulars());
                // However busy the node is, this phase must end.
                let wanted = wanted.max(REPORTS_PER_ROUND / 4).min(self.collector.backlog.room());
                let mut targets: Vec<_> = receiver.try_iter().take(wanted).collect();
                let is_done = match receiver.try_recv() {
                    Err(error) => error == TryRecvError::Disconnected,
                    Ok(target) => {
                        targets.push(target);
                        false
                    }
                };
                self.collector.report(
                    &self.buckets.lock(),
                    self.shards,
                    SyncKind::CatchUp,
                    targets,
                )?;
                Ok(if is_done {
                    Phase::Pulling { shard: 0, cursor: 0 }
                } else {
                    Phase::Pushing(receiver)
                })
            }
            Phase::Pulling { shard, cursor } if !self.buckets.lock().rules().is_empty() => {
                let (found, next) = self.scan(shard, cursor)?;
                let failed = collector::raise(&self.buckets.lock(), &self.shards[shard], &found)?;
                self.status.count(|health| health.not_learned += failed);
                Ok(match next {
                    Some(cursor) => Phase::Pulling { shard, cursor },
                    None if shard + 1 < self.shards.len() => {
                        Phase::Pulling { shard: shard + 1, cursor: 0 }
                    }
                    None => Phase::Steady,
                })
            }
            _ => Ok(Phase::Steady),
        }
    }

    /// Reads pages for half a round, since in a database with other data most of them are empty.
    fn scan(&mut self, shard: usize, mut cursor: u64) -> Result<(FleetBuckets, Option<u64>)> {
        let (started, mut found) = (Instant::now(), Vec::new());
        loop {
            let shard = &mut self.shards[shard];
            let page = match shard.pause.is_on() {
                true => None,
                false => unless_moving(shard.scan(&mut *self.connection.redis, cursor))?,
            };
            let Some((page, next)) = page else {
                shard.pause.miss();
                return Ok((found, None));
            };
            found.extend(page);
            match next {
                Some(next) if started.elapsed() < ROUND / 2 && found.len() < REPORTS_PER_ROUND => {
                    cursor = next
                }
                _ => return Ok((found, next)),
            }
        }
    }

    /// Returns whether the node is still in step.
    fn exchange(&mut self, phase: &Phase, heartbeat: bool) -> Result<bool> {
        if self.shards.iter().all(|shard| shard.is_free() || shard.pause.is_on()) {
            for (name, report) in self.collector.backlog.take(REPORTS_PER_ROUND) {
                let shard = &mut self.shards[shard_of(&name, self.shards.len())];
                match shard.pause.is_on() {
                    true => shard.pause.defer(name, report),
                    false => shard.unanswered.push((name, report)),
                }
            }
        }
        let mut in_step = true;
        for shard in self.shards.iter_mut().filter(|shard| !shard.pause.is_resting()) {
            let answer = shard.exchange(&mut *self.connection.redis, heartbeat);
            let Some(mut answer) = unless_moving(answer)? else {
                shard.pause.begin();
                continue;
            };
            let (deferred, has_missed) = shard.pause.end();
            deferred.into_iter().for_each(|(name, it)| self.collector.backlog.put_back(name, it));
            answer.is_out_of_step |= has_missed;
            let sent = answer.reported.len() as u64;
            // The answers are newer than anything in the journal.
            answer.announced.append(&mut answer.reported);
            let failed = collector::raise(&self.buckets.lock(), shard, &answer.announced)?;
            in_step &= !answer.is_out_of_step;
            if matches!(phase, Phase::Steady) && !answer.is_out_of_step {
                shard.heard = answer.read_to;
            }
            self.status.count(|health| {
                health.reports_sent += sent;
                health.not_learned += failed;
            });
        }
        let paused = self.shards.iter().filter(|shard| shard.pause.is_on()).count();
        self.status.set_paused_shards(paused as u64);
        ensure!(paused < self.shards.len(), "every shard answers TRYAGAIN");
        Ok(in_step)
    }

    fn compare_rules(&mut self, since: &mut u64) -> Result<()> {
        let mut shared = self.buckets.lock().rules().to_vec();
        // Nodes that agree on a rule agree on its buckets for QUIC too.
        shared.retain(|rule| !rule.id.is_for_quic());
        let own: Vec<_> = shared.iter().map(agreement::published).collect();
        let published = self.shards[0].compare(&mut *self.connection.redis, &own, since);
        let Some(published) = unless_moving(published)? else { return Ok(()) };
        let rules = &self.buckets.policy().rules;
        self.status.set_disagreements(agreement::disagreements(&shared, rules, &published));
        Ok(())
    }
}
