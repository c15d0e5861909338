//! Settling with the fleet, round by round, for as long as this node and Redis stay in step.

use std::{
    io,
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use limiter_common::command::Target;

use super::{
    Fleet, Request, agreement,
    books::{self, Books, lane_of},
    connection::Connection,
    lane::{Lane, Standings},
    report::Kind,
};
use crate::datapath::Datapath;

const ROUND: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_millis(500);
/// Lua can pass at most 8,000 keys to one command.
const REPORTS_PER_ROUND: usize = 2000;

enum Phase {
    /// Reporting every bucket that this node has. The journal is skipped, as the next phase covers it.
    Telling(Receiver<Target>),
    /// Reading every bucket that the fleet has.
    Recalling {
        lane: usize,
        cursor: u64,
    },
    Steady,
}

pub struct Session<'a> {
    pub fleet: &'a Fleet,
    pub datapath: &'a Datapath,
    pub requests: &'a Receiver<Request>,
    pub connection: &'a mut Connection,
    pub lanes: &'a mut [Lane],
    pub books: &'a mut Books,
}

impl Session<'_> {
    /// Ends without an error when the node has to catch up afresh.
    pub fn run(&mut self) -> Result<()> {
        let (datapath, version) = (self.datapath, self.datapath.ledger().version());
        let (sender, receiver) = mpsc::sync_channel(REPORTS_PER_ROUND);
        thread::scope(|scope| {
            // A large table takes longer to read than the lease lasts.
            scope.spawn(move || {
                let send =
                    |target| sender.send(target).map_err(|_| io::ErrorKind::BrokenPipe.into());
                match datapath.for_each_shared(send) {
                    Err(error) if !is_broken_pipe(&error) => {
                        log::error!("cannot tell the fleet of this node's buckets: {error:#}");
                    }
                    _ => {}
                }
            });
            self.settle_while_in_step(version, Phase::Telling(receiver))
        })
    }

    fn settle_while_in_step(&mut self, version: u64, mut phase: Phase) -> Result<()> {
        let (mut heartbeat_due, mut compared_since) = (Instant::now(), 0);
        while self.datapath.ledger().version() == version {
            let started = Instant::now();
            let heartbeat = started >= heartbeat_due;
            let requests: Vec<_> = self.requests.try_iter().collect();
            if heartbeat || !self.datapath.ledger().accounts().is_empty() {
                self.collect(&requests)?;
                phase = self.catch_up(phase)?;
                let in_step = self.exchange(&phase, heartbeat)?;
                self.fleet.renew_lease(self.datapath);
                requests.into_iter().for_each(Request::answer);
                if !in_step {
                    thread::sleep(ROUND);
                    break;
                }
            } else {
                requests.into_iter().for_each(Request::answer);
            }
            if heartbeat {
                self.compare_rules(&mut compared_since)?;
                heartbeat_due = started + HEARTBEAT;
            }
            if matches!(phase, Phase::Steady) {
                self.fleet.has_settled();
            }
            thread::sleep(ROUND.saturating_sub(started.elapsed()));
        }
        Ok(())
    }

    fn collect(&mut self, requests: &[Request]) -> Result<()> {
        let mut ledger = self.datapath.ledger();
        let skipped = self.books.read_notes(&mut ledger, self.lanes)?;
        self.fleet.state().health.reports_skipped += skipped;
        let refills = requests.iter().flat_map(|request| &request.refills).copied().collect();
        self.books.report(&mut ledger, self.lanes, Kind::Refill, refills)
    }

    fn catch_up(&mut self, phase: Phase) -> Result<Phase> {
        match phase {
            Phase::Telling(receiver) => {
                self.lanes.iter_mut().for_each(Lane::skip_journal);
                let wanted = REPORTS_PER_ROUND.saturating_sub(self.books.backlog.regulars());
                // However busy the node is, this phase must end.
                let wanted = wanted.max(REPORTS_PER_ROUND / 4).min(self.books.backlog.room());
                let mut targets: Vec<_> = receiver.try_iter().take(wanted).collect();
                let is_done = match receiver.try_recv() {
                    Err(error) => error == TryRecvError::Disconnected,
                    Ok(target) => {
                        targets.push(target);
                        false
                    }
                };
                self.books.report(
                    &mut self.datapath.ledger(),
                    self.lanes,
                    Kind::CatchUp,
                    targets,
                )?;
                Ok(if is_done {
                    Phase::Recalling { lane: 0, cursor: 0 }
                } else {
                    Phase::Telling(receiver)
                })
            }
            Phase::Recalling { lane, cursor } if !self.datapath.ledger().accounts().is_empty() => {
                let (found, next) = self.recall(lane, cursor)?;
                let failed = books::raise(&mut self.datapath.ledger(), &self.lanes[lane], &found)?;
                self.fleet.state().health.not_learned += failed;
                Ok(match next {
                    Some(cursor) => Phase::Recalling { lane, cursor },
                    None if lane + 1 < self.lanes.len() => {
                        Phase::Recalling { lane: lane + 1, cursor: 0 }
                    }
                    None => Phase::Steady,
                })
            }
            _ => Ok(Phase::Steady),
        }
    }

    /// Reads pages for half a round, since in a database with other data most of them are empty.
    fn recall(&mut self, lane: usize, mut cursor: u64) -> Result<(Standings, Option<u64>)> {
        let (started, mut found) = (Instant::now(), Vec::new());
        loop {
            let (page, next) = self.lanes[lane].recall(&mut *self.connection.redis, cursor)?;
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
        if self.lanes.iter().all(Lane::is_free) {
            for (name, report) in self.books.backlog.take(REPORTS_PER_ROUND) {
                self.lanes[lane_of(&name, self.lanes.len())].unanswered.push((name, report));
            }
        }
        let mut in_step = true;
        for lane in &mut *self.lanes {
            let mut answer = lane.exchange(&mut *self.connection.redis, heartbeat)?;
            let sent = answer.standings.len() as u64;
            // The answers are newer than anything in the journal.
            answer.announced.append(&mut answer.standings);
            let failed = books::raise(&mut self.datapath.ledger(), lane, &answer.announced)?;
            in_step &= !answer.is_out_of_step;
            if matches!(phase, Phase::Steady) && !answer.is_out_of_step {
                lane.heard = answer.read_to;
            }
            let health = &mut self.fleet.state().health;
            health.reports_sent += sent;
            health.not_learned += failed;
        }
        Ok(in_step)
    }

    fn compare_rules(&mut self, since: &mut u64) -> Result<()> {
        let accounts = self.datapath.ledger().accounts().to_vec();
        let own: Vec<_> = accounts.iter().map(agreement::published).collect();
        let published = self.lanes[0].compare(&mut *self.connection.redis, &own, since)?;
        let rules = &self.datapath.policy().rules;
        self.fleet.set_disagreements(agreement::disagreements(&accounts, rules, &published));
        Ok(())
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
