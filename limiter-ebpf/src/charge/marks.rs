//! Reading and leaving the marks that [`limiter_common::mark`] describes.

use limiter_common::{
    counters::PerCpu,
    mark::{self, SPREAD, WAYS},
    rule::Rule,
    time::Moment,
};

use crate::raw::{atomic::Word, clock, maps, policy::settings};

/// Where one charge's mark would be. Made before the bucket is read, so that a mark based on a
/// bucket which was refilled meanwhile is void from the start.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Probe {
    tag: u64,
    /// Of the rule's mark clock.
    reading: u64,
    line: u32,
}

impl Probe {
    #[inline(always)]
    pub fn new(rule: &Rule, address_tag: u64, units: u32, cpu: &PerCpu) -> Self {
        let epoch = maps::signals().mark_epoch.get();
        // A mark says nothing about a smaller charge.
        let size = u64::from(units).wrapping_mul(settings().seeds.units);
        Self {
            tag: address_tag.wrapping_add(size).wrapping_add(epoch).wrapping_add(rule.salt),
            reading: 0,
            line: mark::place(address_tag, cpu.reach.lines(settings().mark_lines)),
        }
    }

    /// Also reads the rule's mark clock.
    #[inline(always)]
    pub fn is_marked(&mut self, rule: &Rule) -> bool {
        let Some(line) = maps::marks(self.line) else { return false };
        self.reading = if rule.mark_clock.in_jiffies {
            clock::jiffies()
        } else {
            // The clock waits for every earlier load, so have this one under way with the others.
            line[0].get();
            clock::now().0
        };
        mark::holds(line.iter().map(Word::get), self.tag, rule.mark_clock.step(self.reading))
    }

    /// The fine clock, read only if the probe has not read it already.
    #[inline(always)]
    pub fn now(&self, rule: &Rule) -> Moment {
        if rule.mark_clock.in_jiffies { clock::now() } else { Moment(self.reading) }
    }

    /// Each word stands alone, so CPUs that race here can lose a mark but not forge one.
    #[inline(always)]
    pub fn leave_mark(&self, rule: &Rule, now: Moment, until: Moment, cpu: &mut PerCpu) {
        let last_step = rule.mark_clock.last_step(self.reading, now, until, settings().jiffy);
        if last_step <= rule.mark_clock.step(self.reading) || settings().mark_lines == 0 {
            return;
        }
        let Some(line) = maps::marks(self.line) else { return };
        cpu.reach.note_mark(now, cpu.totals.seen);
        // Another key's mark cannot be told from a spent one. Replacing one at random, and not the
        // oldest, keeps most of a line useful when its keys outnumber its ways.
        let unused = line.iter().find(|word| word.get() == 0);
        let random = &line[(now.0.wrapping_mul(SPREAD) >> 32) as usize % WAYS];
        unused.unwrap_or(random).set(mark::mark(self.tag, last_step));
    }
}

#[inline(always)]
pub fn void_all() {
    maps::signals().mark_epoch.fetch_add(SPREAD);
}
