//! The cases that are measured.

use limiter_testbed::Family;

use super::traffic::source;

/// The port that every rule protects.
pub const PORT: u16 = 8080;

pub struct Row {
    pub name: &'static str,
    pub family: Family,
    pub sources: u32,
    /// Each source sends only once.
    pub all_new: bool,
    /// The number of the source from which a second CPU sends all the while, on a link of its own.
    pub second_cpu: Option<u32>,
    pub limit: Limit,
    pub fate: Fate,
    /// Added to the agent's command line.
    pub agent_args: &'static str,
    /// A file at [`CONFIG`] takes the place of the rule flags, and must hold a rule named `default`.
    pub files: &'static [AgentFile],
    /// Arguments for a second `limiter-agent` command that runs throughout.
    pub side_command: Option<&'static str>,
    /// Whether a Redis runs beside the agent.
    pub needs_redis: bool,
    /// Whether to report this agent's memory and start-up time.
    pub footprint: bool,
}

/// A path under `/run`, and what makes the contents.
pub type AgentFile = (&'static str, fn() -> String);

pub const CONFIG: &str = "/run/limiter.toml";

pub struct Limit {
    /// Spelled so that all three limiters read it.
    pub rate: &'static str,
    pub burst: u32,
}

/// What should become of the timed packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Refused,
    Admitted,
    /// They go to another port.
    Ignored,
}

const OVER_LIMIT: Row = Row {
    name: "",
    family: Family::V4,
    sources: 1,
    all_new: false,
    second_cpu: None,
    limit: Limit { rate: "1/hour", burst: 1 },
    fate: Fate::Refused,
    agent_args: "",
    files: &[],
    side_command: None,
    needs_redis: false,
    footprint: false,
};

pub const ROWS: &[Row] = &[
    Row { name: "1 source, 1/hour", ..OVER_LIMIT },
    Row { name: "1 source, 1000/s", limit: Limit { rate: "1000/second", burst: 1 }, ..OVER_LIMIT },
    Row { name: "10,000 sources, 1/hour", sources: 10_000, footprint: true, ..OVER_LIMIT },
    Row {
        name: "1,000,000 sources, 1/hour",
        sources: 1_000_000,
        agent_args: "--max-keys 1048576",
        footprint: true,
        ..OVER_LIMIT
    },
    Row { name: "1 source, IPv6", family: Family::V6, ..OVER_LIMIT },
    Row { name: "10,000 sources, IPv6", family: Family::V6, sources: 10_000, ..OVER_LIMIT },
    Row { name: "2 CPUs, one source", second_cpu: Some(0), ..OVER_LIMIT },
    Row { name: "2 CPUs, a source each", second_cpu: Some(1), ..OVER_LIMIT },
    Row {
        name: "a new source each time",
        sources: 2_000_000,
        all_new: true,
        fate: Fate::Admitted,
        ..OVER_LIMIT
    },
    Row {
        name: "1 source, beside a `requests` rule",
        files: &[(CONFIG, beside_requests)],
        ..OVER_LIMIT
    },
    Row {
        name: "1 source, shared through Redis",
        agent_args: "--cluster --redis redis://127.0.0.1",
        needs_redis: true,
        ..OVER_LIMIT
    },
    Row {
        name: "10,000 sources, with `top` running",
        sources: 10_000,
        side_command: Some("top"),
        ..OVER_LIMIT
    },
    Row { name: "1 source, 64 rules", files: &[(CONFIG, sixty_four_rules)], ..OVER_LIMIT },
    Row {
        name: "10,000 sources, 1,000,000 denied prefixes",
        sources: 10_000,
        agent_args: "--deny @/run/deny.txt",
        files: &[("/run/deny.txt", a_million_prefixes)],
        ..OVER_LIMIT
    },
    Row {
        name: "admitted packet",
        limit: Limit { rate: "10000000/second", burst: 1_000_000 },
        fate: Fate::Admitted,
        ..OVER_LIMIT
    },
    Row { name: "another port", fate: Fate::Ignored, ..OVER_LIMIT },
];

/// The one that matches comes last.
fn sixty_four_rules() -> String {
    let rule = |port| format!("[[rule]]\nport = {port}\nrate = \"1/hour\"\n");
    (PORT - 63..=PORT).map(rule).collect::<String>() + "name = \"default\"\n"
}

fn beside_requests() -> String {
    format!(
        "[[rule]]\nport = 80\nrate = 1\nunit = 'requests'\naction = 'respond'\n\
         [[rule]]\nport = {PORT}\nrate = '1/hour'\nname = 'default'\n"
    )
}

/// Among the sources, so that each takes its own way through the table, but holding none of them.
pub fn a_million_prefixes() -> String {
    (0..1_000_000).map(|number| format!("{}\n", source(Family::V4, (1 << 20) + number))).collect()
}
