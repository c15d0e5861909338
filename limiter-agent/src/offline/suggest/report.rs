//! A proposed rule, as TOML with its evidence in comments.

use std::fmt::{self, Display};

use limiter_policy::{Geo, Ports, Protocol, Rule, Unit, text::counted};
use serde::Serialize;

use super::{
    crowd::{self, Crowd},
    fit::{self, Bucket, Source},
    unwanted::FurtherRule,
};

const OUTLIERS_SHOWN: usize = 20;
/// Below these, a capture has probably missed the busiest ordinary client.
const ENOUGH_SOURCES: usize = 20;
const ENOUGH_SECONDS: f64 = 30.0;

#[derive(Serialize)]
pub struct Suggestion {
    rule: Proposal,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_cap: Option<TotalCap>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    further_rules: Vec<FurtherRule>,
    sources: usize,
    seconds: f64,
    headroom: f64,
    /// Of the ordinary sources.
    median: Evidence,
    heaviest: Evidence,
    outliers: Vec<Evidence>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Proposal {
    port: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    proto: Option<&'static str>,
    unit: String,
    rate: String,
    burst: u64,
}

/// A second rule for the same traffic, with its evidence.
#[derive(Serialize)]
struct TotalCap {
    key: &'static str,
    rate: String,
    burst: u64,
    prefer: &'static str,
    crowd_sources: usize,
    peak_per_second: u64,
    calm_per_second: Option<u64>,
}

impl TotalCap {
    fn new(Crowd { sources, peak, calm, cap }: Crowd, unit: Unit) -> Self {
        Self {
            key: "all",
            rate: format!("{cap}/s"),
            // Half of it is kept for the regulars, and the other half must still take a merged frame.
            burst: (2 * cap).max(if unit == Unit::Bytes { 131_072 } else { 12 }),
            prefer: "regulars",
            crowd_sources: sources,
            peak_per_second: peak.round() as u64,
            calm_per_second: calm.map(|calm| calm.round() as u64),
        }
    }

    fn write_evidence(&self, out: &mut fmt::Formatter, unit: &str) -> fmt::Result {
        let Self { crowd_sources: sources, peak_per_second: peak, .. } = self;
        match self.calm_per_second {
            Some(calm) => writeln!(
                out,
                "\n# A crowd of {sources} sources took the total from {calm} {unit} a second to {peak}.\n\
                 # The rule above does not stop them. This cap has room for twice the calm traffic."
            )?,
            None => writeln!(
                out,
                "\n# {sources} sources send nearly alike, as bots do, and the total is up to {peak} {unit} a second.\n\
                 # If they are your clients, leave this cap out. The capture has no calm time, so its\n\
                 # rate is a guess: set it to what your server can take."
            )?,
        }
        writeln!(
            out,
            "# Regulars are served first. They are learned in calm times, so add it before the next attack."
        )
    }
}

/// In the rule's unit.
#[derive(Serialize)]
struct Evidence {
    source: String,
    /// Such as `country:DE`, as far as `geo` knows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    origins: Vec<String>,
    total: u64,
    peak_in_a_second: u64,
    is_refused: bool,
}

impl Suggestion {
    /// `counter` is the rule that has counted `sources`.
    pub(super) fn new(
        ports: Ports,
        counter: &Rule,
        sources: &[Source],
        geo: &Geo,
        mut warnings: Vec<String>,
    ) -> Self {
        let ((ordinary, outliers), seconds) = (fit::set_apart(sources), fit::length(sources));
        let bucket = Bucket::for_sources(&ordinary, &outliers, seconds, counter.unit());
        let evidence = |source: &&Source| Evidence {
            source: source.name.clone(),
            origins: geo.locate(source.address).origins().map(|it| it.to_string()).collect(),
            total: source.peak(f64::INFINITY),
            peak_in_a_second: source.peak(1.0),
            is_refused: bucket.refuses(source),
        };
        if sources.len() < ENOUGH_SOURCES || seconds < ENOUGH_SECONDS {
            warnings.push(format!(
                "this is little to go on, and may miss your busiest clients; capture {ENOUGH_SOURCES} \
                 sources for {ENOUGH_SECONDS} s or more"
            ));
        }
        let strangers =
            sources.iter().filter(|it| it.charges.len() < fit::FEWEST_TO_COMPARE).count();
        if strangers > 1000 && strangers > sources.len() * 9 / 10 {
            warnings.push(format!(
                "{strangers} sources sent only once or twice. If they are forged, no limit by source \
                 stops them; add new_key_rate, or a challenge"
            ));
        }
        let rule = Proposal {
            port: ports.into(),
            proto: match counter.protocols.single() {
                Some(Protocol::Udp) => Some("udp"),
                // A counter is for TCP alone only when its unit implies that, and ICMP has a rule of its own.
                Some(Protocol::Tcp | Protocol::Icmp) | None => None,
            },
            unit: counter.unit().to_string(),
            rate: format!("{}/{}", bucket.amount, if bucket.period == 1 { "s" } else { "min" }),
            burst: bucket.burst,
        };
        Self {
            rule,
            total_cap: crowd::find(&ordinary, seconds)
                .map(|crowd| TotalCap::new(crowd, counter.unit())),
            further_rules: Vec::new(),
            sources: sources.len(),
            seconds,
            headroom: bucket.headroom,
            median: evidence(&ordinary[ordinary.len() / 2]),
            heaviest: evidence(&ordinary[0]),
            outliers: outliers.iter().map(evidence).collect(),
            warnings,
        }
    }

    pub(super) fn with(self, further_rules: Vec<FurtherRule>) -> Self {
        Self { further_rules, ..self }
    }
}

impl Display for Suggestion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Proposal { port, proto, unit, rate, burst } = &self.rule;
        let sent = |it: &Evidence| {
            format!("{} {unit}, at most {} in a second", it.total, it.peak_in_a_second)
        };
        writeln!(
            out,
            "# From {} over {:.0} s.",
            counted(self.sources as u64, "source"),
            self.seconds
        )?;
        writeln!(out, "# The median ordinary source sent {}.", sent(&self.median))?;
        writeln!(out, "# The heaviest sent {}.", sent(&self.heaviest))?;
        writeln!(
            out,
            "# The rule has room for {} times that, and refuses none of them.",
            self.headroom
        )?;
        if self.outliers.is_empty() {
            writeln!(
                out,
                "# No source stands far apart, so the rule refuses nobody in this capture."
            )?;
        } else {
            writeln!(
                out,
                "# Set apart as outliers; if one is a proxy or a large NAT, name it in `except`:"
            )?;
        }
        for outlier in self.outliers.iter().take(OUTLIERS_SHOWN) {
            let fate = if outlier.is_refused { "refused" } else { "still within the limit" };
            let origins =
                String::from_iter(outlier.origins.iter().map(|origin| format!(" {origin}")));
            writeln!(out, "#   {}{origins}: {}; {fate}", outlier.source, sent(outlier))?;
        }
        if let more @ 1.. = self.outliers.len().saturating_sub(OUTLIERS_SHOWN) {
            writeln!(out, "#   and {more} more, which --json lists")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "# Note: {warning}."))?;
        // These come first, so that what they refuse costs the others nothing.
        self.further_rules.iter().try_for_each(|rule| rule.fmt(out))?;
        let port = if port.parse::<u16>().is_ok() { port.clone() } else { format!("\"{port}\"") };
        let proto = proto.map(|proto| format!("proto = \"{proto}\"\n")).unwrap_or_default();
        let traffic = format!("port = {port}\n{proto}unit = \"{unit}\"");
        writeln!(out, "\n[[rule]]\n{traffic}\nrate = \"{rate}\"\nburst = {burst}")?;
        let Some(cap @ TotalCap { key, rate, burst, prefer, .. }) = &self.total_cap else {
            return Ok(());
        };
        cap.write_evidence(out, unit)?;
        writeln!(out, "[[rule]]\nname = \"total\"\n{traffic}\nkey = \"{key}\"")?;
        writeln!(out, "rate = \"{rate}\"\nburst = {burst}\nprefer = \"{prefer}\"")
    }
}
