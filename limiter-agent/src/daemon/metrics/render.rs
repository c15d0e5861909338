//! The metrics' names and meanings.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use limiter_common::counters::{List, Verdict};
use limiter_policy::{Action, text::Printable};
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

use crate::{
    daemon::monitor::Monitor,
    datapath::{list_name, verdict_name},
    host::disk,
};

/// Users' text, with control characters spelled out. The format has an escape of its own only for a newline.
fn label(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(|line| Printable(line).to_string())).join("\n")
}

/// Filled afresh for each scrape, because the kernel keeps the counts.
#[derive(Default)]
struct Page(Registry);

impl Page {
    fn counters<'a, const LABELS: usize>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; LABELS],
        series: impl IntoIterator<Item = ([&'a str; LABELS], u64)>,
    ) -> Result<()> {
        let family = IntCounterVec::new(Opts::new(name, help), &labels)?;
        for (values, count) in series {
            family.with_label_values(&values.map(label)).inc_by(count);
        }
        Ok(self.0.register(Box::new(family))?)
    }

    fn gauges<'a, const LABELS: usize>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; LABELS],
        series: impl IntoIterator<Item = ([&'a str; LABELS], u64)>,
    ) -> Result<()> {
        let family = IntGaugeVec::new(Opts::new(name, help), &labels)?;
        for (values, level) in series {
            family.with_label_values(&values.map(label)).set(level as i64);
        }
        Ok(self.0.register(Box::new(family))?)
    }

    fn gauge(&self, about: (&str, &str), level: impl Into<u64>) -> Result<()> {
        self.gauges(about, [], [([], level.into())])
    }
}

pub fn render(monitor: &Monitor) -> Result<String> {
    let stats = monitor.counters.stats()?;
    let traffic = || {
        stats.rules.iter().flat_map(|rule| {
            rule.verdicts()
                .map(|verdict| ([&*rule.name, verdict_name(verdict)], rule.traffic(verdict)))
        })
    };
    let page = Page::default();
    page.counters(
        ("limiter_packets_total", "Packets that a rule judged, by its verdict."),
        ["rule", "verdict"],
        traffic().map(|(labels, traffic)| (labels, traffic.packets)),
    )?;
    page.counters(
        ("limiter_bytes_total", "Bytes of the IP packets that a rule judged, by its verdict."),
        ["rule", "verdict"],
        traffic().map(|(labels, traffic)| (labels, traffic.bytes)),
    )?;
    page.counters(
        ("limiter_handshakes_total", "Cookies that came back, for each rule that challenges."),
        ["rule"],
        stats.rules.iter().filter_map(|rule| Some(([&*rule.name], rule.handshakes?))),
    )?;
    page.gauge(
        ("limiter_splices", "Open connections that were challenged."),
        monitor.splices.get().open,
    )?;
    let policy = monitor.current.policy();
    let preferring = || policy.rules.iter().filter(|rule| rule.prefer.is_some());
    page.gauges(
        ("limiter_regulars", "Sources that a rule knows as regulars."),
        ["rule"],
        preferring().map(|rule| ([&*rule.name], monitor.regulars.count(&rule.name))),
    )?;
    page.counters(
        ("limiter_preferred_packets_total", "Packets of preferred sources, by the rule's verdict."),
        ["rule", "verdict"],
        preferring().flat_map(|rule| {
            let [admitted, refused] =
                stats.rule(&rule.name).map(|it| it.preferred).unwrap_or_default();
            let refusal = match rule.action {
                _ if rule.dry_run => Verdict::WouldRefuse,
                Action::Drop => Verdict::Dropped,
                Action::Reject | Action::Respond | Action::Truncate => Verdict::Rejected,
            };
            [(Verdict::Passed, admitted), (refusal, refused)]
                .map(|(verdict, count)| ([&*rule.name, verdict_name(verdict)], count))
        }),
    )?;
    let limits = policy
        .rules
        .iter()
        .filter_map(|rule| Some((&*rule.name, monitor.conn_limits.standing(rule)?)));
    let limits: Vec<_> = limits.collect();
    page.gauges(
        ("limiter_open_connections", "Connections that count under a rule's max_open."),
        ["rule"],
        limits.iter().map(|(rule, limit)| ([*rule], limit.open)),
    )?;
    page.gauges(
        ("limiter_max_open_blind", "1 while a rule's max_open cannot see a server's sockets."),
        ["rule"],
        limits.iter().map(|(rule, limit)| ([*rule], limit.blind.is_some().into())),
    )?;
    page.counters(
        ("limiter_seen_packets_total", "Packets that arrived on the protected interfaces."),
        [],
        [([], stats.totals.seen)],
    )?;
    page.counters(
        ("limiter_failures_total", "Things that the limiter could not do, by cause."),
        ["cause"],
        monitor.failures(&stats).into_iter().map(|(cause, count)| ([cause], count)),
    )?;
    page.counters(
        ("limiter_list_packets_total", "Packets that a list decided."),
        ["list"],
        List::ALL.map(|list| ([list_name(list)], stats.listed(list))),
    )?;
    page.counters(
        ("limiter_exceptions_total", "Packets that lists and rules did not decide alone, by kind."),
        ["kind"],
        stats.exceptions().map(|(kind, count)| ([kind], count)),
    )?;
    page.gauge(
        ("limiter_reload_ok", "0 if the last reload failed."),
        monitor.reload_ok.load(Relaxed),
    )?;
    page.gauge(
        ("limiter_disk_stalled", "1 while a write to state_dir has waited for over 2 seconds."),
        disk::stalled_for().is_some(),
    )?;
    if let Some(redis) = monitor.redis() {
        page.gauge(("limiter_redis_up", "1 while this node syncs with Redis."), redis.up)?;
        page.gauge(
            ("limiter_redis_paused_shards", "Shards that Redis Cluster is moving."),
            redis.paused_shards,
        )?;
        page.counters(
            ("limiter_redis_rounds_total", "Rounds that left this node in step with the fleet."),
            [],
            [([], redis.complete_rounds)],
        )?;
        page.counters(
            ("limiter_redis_reports_total", "Reports on shared buckets, by what became of them."),
            ["result"],
            [(["sent"], redis.reports_sent), (["skipped"], redis.reports_skipped)],
        )?;
        page.gauge(
            ("limiter_cluster_disagreements", "Rules that another node defines differently."),
            redis.disagreements.len() as u64,
        )?;
    }
    let interfaces = monitor.interfaces();
    page.gauges(
        ("limiter_attached", "1 while the interface is protected."),
        ["iface", "mode"],
        interfaces
            .iter()
            .map(|interface| ([&*interface.name, &interface.mode], interface.attached.into())),
    )?;
    page.gauge(
        ("limiter_misplaced", "Signs that a rule or an interface misses its traffic."),
        monitor.auditor.misses().len() as u64,
    )?;
    page.gauge(("limiter_keys", "Buckets in the table."), stats.keys)?;
    page.gauge(
        ("limiter_keys_max", "Buckets that the table can hold at its present size."),
        stats.keys_max,
    )?;
    Ok(TextEncoder::new().encode_to_string(&page.0.gather())?)
}
