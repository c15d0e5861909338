//! What a running agent adds to a change of bans: open connections, and penalties.

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use limiter_common::tcp::ends::Ends;
use limiter_policy::{
    PrefixSet,
    text::{self, counted, quoted},
};

use super::{Responder, done, lists::Lists};
use crate::{
    daemon::control::{
        protocol::{Addition, Withdrawal},
        reports::{Done, Penalties, Penalty},
    },
    datapath::Penalised,
    diagnose::audit::lockout,
    features::{
        bans::{self, ListKind},
        conn_limit::holders::{Banned, Closing},
        events::{Event, Stream},
    },
};

const MOST_PENALTIES_LISTED: usize = 10_000;

impl Responder {
    fn with_lists<T>(&self, work: impl FnOnce(&mut Lists) -> Result<T>) -> Result<T> {
        let (policy, bans) = (self.monitor.current.policy(), &mut *bans::lock(&self.bans)?);
        work(&mut Lists { bans, events: &self.monitor.events, policy: Some(&policy) })
    }

    pub(super) fn add(&self, addition: &Addition) -> Result<Done> {
        let message = self.with_lists(|lists| lists.add(addition))?;
        if addition.kind != ListKind::Ban || self.monitor.current.policy().dry_run {
            return Ok(done(message));
        }
        let spared = self.with_lists(|lists| Ok(PrefixSet::new(lists.allowed())))?;
        let (prefixes, services) =
            (PrefixSet::new(addition.prefixes.iter().copied()), &addition.terms.services);
        let includes = |ends: &Ends| {
            prefixes.holds(ends.client().ip())
                && !spared.holds(ends.client().ip())
                && services.as_ref().is_none_or(|it| it.has_tcp_port(ends.server_port()))
        };
        let peers = addition.prefixes.first().copied().filter(|_| addition.prefixes.len() == 1);
        let banned = Banned { peers, includes: &includes, is_by_port: services.is_some() };
        let mut done = if addition.closes {
            self.close(&banned, message, &addition.prefixes)?
        } else {
            self.count(&banned, message)
        };
        let host = services.is_none().then(|| self.monitor.host().ok()).flatten();
        let warnings =
            host.map(|host| lockout::cut_needs(&host, "this ban", &addition.prefixes, &spared));
        done.warnings.extend(warnings.unwrap_or_default());
        Ok(done)
    }

    fn close(&self, banned: &Banned, message: String, prefixes: &[IpNet]) -> Result<Done> {
        let outcome = self.holders.close(&self.monitor.conn_limits, &self.buckets, banned);
        let Closing { closed, open, multipath_error } =
            outcome.with_context(|| format!("{message}, but cannot close its connections"))?;
        let news = format!("closed {}", counted(closed, "open connection"));
        let event = Event {
            prefixes: prefixes.to_vec(),
            ..Event::new("close", format!("{news} for that ban"))
        };
        self.monitor.events.add(Stream::Bans, event);
        ensure!(
            open == 0,
            "{message}, and {news}, but {open} would not close; run it again, or restart the server"
        );
        Ok(Done {
            open: Some(open),
            closed: Some(closed),
            warnings: Vec::from_iter(multipath_error.map(|error| {
                format!("any that used Multipath TCP may stay open at the server: {error:#}")
            })),
            ..done(format!("{message}, and {news}"))
        })
    }

    fn count(&self, banned: &Banned, mut message: String) -> Done {
        let counted = self.holders.count(&self.monitor.conn_limits, banned);
        match &counted {
            Ok((0, true)) => {}
            Ok((open, true)) => {
                let open = text::counted(*open, "open connection");
                message += &format!(", which still holds {open}; add --close to end that");
            }
            Ok((open, false)) => {
                message += &format!(
                    "; it holds {open} connections on the host, and conntrack is too busy to count those \
                     behind NAT; --close ends them all"
                );
            }
            Err(error) => {
                message += &format!("; cannot tell whether it holds connections: {error:#}")
            }
        }
        Done { open: counted.ok().map(|(open, _)| open), ..done(message) }
    }

    pub(super) fn remove(&self, withdrawal: &Withdrawal) -> Result<Done> {
        let mut message = self.with_lists(|lists| lists.remove(withdrawal))?;
        if let (ListKind::Ban, Some([prefix])) = (withdrawal.kind, withdrawal.prefixes.as_deref()) {
            let levels =
                self.buckets.levels(prefix.addr())?.into_iter().filter(|level| level.is_refillable);
            if let Some(level) =
                levels.filter(|it| !it.penalty_left.is_zero()).max_by_key(|it| it.penalty_left)
            {
                let (address, left) =
                    (prefix.addr(), text::seconds(level.penalty_left.as_secs_f64()));
                message = format!(
                    "{address} is under a penalty of rule {} for {left} more, which `refill {address}` ends ({message})",
                    quoted(&level.rule)
                );
            }
        }
        Ok(done(message))
    }

    pub(super) fn penalties(&self) -> Result<Penalties> {
        let (longest, count) = self.buckets.penalties(MOST_PENALTIES_LISTED)?;
        let penalty = |Penalised { rule, key, is_for_quic: quic, left }| Penalty {
            rule,
            key,
            quic,
            seconds_left: left.as_secs_f64(),
        };
        Ok(Penalties {
            left_out: count - longest.len() as u64,
            longest: longest.into_iter().map(penalty).collect(),
        })
    }
}
