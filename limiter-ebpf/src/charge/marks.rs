//! Reading and leaving the marks that [`limiter_common::mark`] describes.

use limiter_common::{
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
    pub fn new(rule: &Rule, key_tag: u64, units: u32) -> Self {
        let reading = if rule.mark_clock.in_jiffies { clock::jiffies() } else { clock::now().0 };
        let epoch = maps::signals().map_or(0, |signals| signals.mark_epoch.get());
        // A mark says nothing about a smaller charge.
        let size = u64::from(units).wrapping_mul(settings().seeds.units);
        let tag = key_tag.wrapping_add(size).wrapping_add(epoch);
        Self {
            tag: tag.wrapping_add(settings().generation_salt),
            reading,
            line: mark::place(key_tag, settings().mark_lines),
        }
    }

    #[inline(always)]
    pub fn is_marked(&self, rule: &Rule) -> bool {
        let Some(line) = maps::marks(self.line) else { return false };
        let step = rule.mark_clock.step(self.reading);
        mark::holds(line.iter().map(Word::get), self.tag, step)
    }

    /// The fine clock, read only if the probe has not read it already.
    #[inline(always)]
    pub fn now(&self, rule: &Rule) -> Moment {
        if rule.mark_clock.in_jiffies { clock::now() } else { Moment(self.reading) }
    }

    /// Each word stands alone, so CPUs that race here can lose a mark but not forge one.
    #[inline(always)]
    pub fn leave_mark(&self, rule: &Rule, now: Moment, until: Moment) {
        let last_step = rule.mark_clock.last_step(self.reading, now, until, settings().jiffy);
        if last_step <= rule.mark_clock.step(self.reading) || settings().mark_lines == 0 {
            return;
        }
        let Some(line) = maps::marks(self.line) else { return };
        for way in (1..WAYS).rev() {
            line[way].set(line[way - 1].get());
        }
        line[0].set(mark::mark(self.tag, last_step));
    }
}

#[inline(always)]
pub fn void_all() {
    if let Some(signals) = maps::signals() {
        signals.mark_epoch.fetch_add(SPREAD);
    }
}
