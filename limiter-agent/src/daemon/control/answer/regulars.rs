//! Listing and forgetting regulars.

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use limiter_policy::{
    ConfigError,
    text::{counted, quoted},
};

use super::{Responder, done};
use crate::{
    daemon::control::reports::{Done, Regular, Regulars},
    features::events::{Event, Stream},
    host::disk,
};

impl Responder {
    fn check_has_regulars(&self, rule: Option<&str>) -> Result<()> {
        let policy = self.monitor.current.policy();
        // The regulars of a rule that has been removed are still stored, and can be listed and forgotten.
        let is_known = |name| {
            policy.rules.iter().any(|it| it.name == name && it.regular_after().is_some())
                || self.monitor.regulars.count(name) > 0
        };
        match rule.filter(|&name| !is_known(name)) {
            Some(name) => bail!(ConfigError::new(format!(
                "there is no rule {} with prefer = \"regulars\"",
                quoted(name)
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn regulars(&self, rule: Option<&str>) -> Result<Regulars> {
        self.check_has_regulars(rule)?;
        let regulars = self.monitor.regulars.list(rule).into_iter().map(|it| Regular {
            rule: it.rule,
            prefix: it.prefix,
            known_seconds: it.known_for.as_secs_f64(),
            absent_seconds: it.absent_for.as_secs_f64(),
        });
        Ok(Regulars { regulars: regulars.collect() })
    }

    pub(super) fn forget(&self, rule: Option<&str>, prefixes: Vec<IpNet>) -> Result<Done> {
        self.check_has_regulars(rule)?;
        if !self.monitor.regulars.is_open() {
            bail!(ConfigError::new("no rule has prefer = \"regulars\", so nothing was forgotten"));
        }
        let message = format!(
            "forgot {}",
            counted(self.monitor.regulars.forget(rule, &prefixes)?, "regular")
        );
        let event =
            Event { prefixes, rule: rule.map(String::from), ..Event::new("forget", &message) };
        self.monitor.events.add(Stream::Bans, event);
        let stored = match disk::stalled_for() {
            Some(waited) => Err(anyhow::Error::msg(disk::stall_in_words(waited))),
            None => self.monitor.regulars.save(true),
        };
        stored.with_context(|| {
            format!("{message}, but a restart would undo that; run it again later")
        })?;
        Ok(done(message))
    }
}
