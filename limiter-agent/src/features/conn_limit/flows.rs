//! Finding a connection's flow in conntrack, whichever zone it is in.

use std::{
    io,
    time::{Duration, Instant},
};

use limiter_common::tcp::ends::Ends;

use crate::host::sockets::conntrack::{self, Flow, Zone};

const MOST_ZONES: usize = 16;
/// A search of every zone is followed by a rest this many times as long, so it takes little of a CPU.
const REST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(5);

pub enum Lookup {
    Found(Flow),
    Absent,
    /// It is in none of the usual zones, and it is too soon to search them all again.
    Postponed,
}

#[derive(Default)]
pub struct Flows {
    /// The other zones that have had a flow of ours, the latest first.
    zones: Vec<Zone>,
    rest_ends: Option<Instant>,
}

impl Flows {
    pub fn look_up(&mut self, ends: &Ends) -> io::Result<Lookup> {
        if conntrack::flows() == 0 {
            return Ok(Lookup::Absent);
        }
        for &zone in self.zones.iter().chain([&Zone::default()]) {
            if let Some(flow) = conntrack::get(ends, zone)? {
                return Ok(Lookup::Found(flow));
            }
        }
        let started = Instant::now();
        if self.rest_ends.is_some_and(|end| started < end) {
            return Ok(Lookup::Postponed);
        }
        let Some((flow, zone)) = conntrack::search(ends)? else {
            self.rest_ends = Some(started + (started.elapsed() * REST).min(LONGEST_REST));
            return Ok(Lookup::Absent);
        };
        if zone != Zone::default() && !self.zones.contains(&zone) {
            self.zones.insert(0, zone);
            self.zones.truncate(MOST_ZONES);
        }
        Ok(Lookup::Found(flow))
    }
}
