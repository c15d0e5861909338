//! The cases that are measured.

use std::ops::Range;

use limiter_testbed::Family;
use limiter_testbed::xdp::Mode;

/// The port of the rule that is measured.
pub const PORT: u16 = 8080;

/// The size of the list in [`Variant::DenyList`].
pub const DENIED: u32 = 500_000;
/// The ports of the rules that come first in [`Variant::DenyList`].
pub const PORTS_AHEAD: Range<u16> = PORT - 3..PORT;

/// The cap in [`Variant::NewKeyRate`].
pub const NEW_KEYS: Limit = Limit { rate: "100/second", burst: 100 };

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub family: Family,
    pub sources: Sources,
    pub limit: Limit,
    pub fate: Fate,
    pub variant: Variant,
    pub mode: Mode,
    /// Whether to report this agent's memory and start-up time.
    pub footprint: bool,
    /// Frames arrive [as from a card](super::card), and the figure is a packet's whole cost. Otherwise it is what
    /// the limiter adds to a baseline.
    pub as_from_card: bool,
}

impl Row {
    pub fn title(&self) -> String {
        let start = if self.as_from_card { "whole cost, " } else { "" };
        start.to_owned() + &self.case()
    }

    pub fn case(&self) -> String {
        match self.family {
            Family::V4 => self.name.to_owned(),
            Family::V6 => format!("{}, IPv6", self.name),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Sources {
    /// So many take turns, and each has sent before.
    Known(u32),
    /// Each sends once, after so many others have sent.
    NewAfter(u32),
}

#[derive(Clone, Copy)]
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

/// How a case differs from one rule, with default settings, on one CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    Plain,
    MaxKeys(u32),
    /// The earlier sources leave no room in the agent's table.
    FullTable,
    /// A deny list and rules on other ports come first.
    DenyList,
    NewKeyRate,
    /// Another CPU receives from this source meanwhile.
    SecondCpu {
        source: u32,
    },
    BesideRequests,
    Redis,
    Top,
    SixtyFourRules,
}

pub fn all() -> Vec<Row> {
    let in_ipv6 = |row| Row { family: Family::V6, footprint: false, ..row };
    let whole = [REFUSED, TEN_THOUSAND, MILLION, ADMITTED, in_ipv6(REFUSED), in_ipv6(TEN_THOUSAND)]
        .map(|row| Row { as_from_card: true, footprint: false, ..row });
    whole.into_iter().chain(MAIN).chain(MAIN.map(in_ipv6)).chain(OTHERS).collect()
}

pub const REFUSED: Row = Row {
    name: "refused, 1 source",
    family: Family::V4,
    sources: Sources::Known(1),
    limit: Limit { rate: "1/hour", burst: 1 },
    fate: Fate::Refused,
    variant: Variant::Plain,
    mode: Mode::Native,
    footprint: false,
    as_from_card: false,
};

const TEN_THOUSAND: Row = Row {
    name: "refused, 10,000 sources",
    sources: Sources::Known(10_000),
    footprint: true,
    ..REFUSED
};

const MILLION: Row = Row {
    name: "refused, 1,000,000 sources, with `--max-keys 1048576`",
    sources: Sources::Known(1_000_000),
    variant: Variant::MaxKeys(1_048_576),
    footprint: true,
    ..REFUSED
};

const ADMITTED: Row = Row {
    name: "admitted, 1,000 known clients",
    sources: Sources::Known(1000),
    limit: Limit { rate: "1000/second", burst: 1000 },
    fate: Fate::Admitted,
    ..REFUSED
};

const FIVE_AN_HOUR: Limit = Limit { rate: "5/hour", burst: 5 };

/// These are measured in both families.
const MAIN: [Row; 9] = [
    REFUSED,
    Row {
        name: "refused, 1 source, rule of 1000/s",
        // A larger burst would save up tokens during the others' turns.
        limit: Limit { rate: "1000/second", burst: 1 },
        ..REFUSED
    },
    TEN_THOUSAND,
    MILLION,
    Row {
        name: "refused, 10,000 sources, behind a deny list of 500,000 and three more rules",
        sources: Sources::Known(10_000),
        variant: Variant::DenyList,
        ..REFUSED
    },
    Row {
        name: "admitted, 1 busy client",
        sources: Sources::Known(1),
        // The most that hashlimit takes. Its burst lasts for all the rounds.
        limit: Limit { rate: "1000000/second", burst: 1_000_000 },
        ..ADMITTED
    },
    ADMITTED,
    Row {
        name: "admitted, every source new, table full, with `--max-keys 262144`",
        sources: Sources::NewAfter(300_000),
        limit: FIVE_AN_HOUR,
        fate: Fate::Admitted,
        variant: Variant::FullTable,
        ..REFUSED
    },
    Row {
        name: "refused by `--new-key-rate 100`, every source new",
        // Enough to spend the cap's burst.
        sources: Sources::NewAfter(1000),
        limit: FIVE_AN_HOUR,
        variant: Variant::NewKeyRate,
        ..REFUSED
    },
];

const OTHERS: [Row; 9] = [
    Row { name: "refused, 1 source, with `--mode generic`", mode: Mode::Generic, ..REFUSED },
    Row { name: "refused, 1 source, with `--mode tc`", mode: Mode::Tc, ..REFUSED },
    Row {
        name: "refused, 1 source on 2 CPUs",
        variant: Variant::SecondCpu { source: 0 },
        ..REFUSED
    },
    Row {
        name: "refused, a source on each of 2 CPUs",
        variant: Variant::SecondCpu { source: 1 },
        ..REFUSED
    },
    Row {
        name: "refused, 1 source, beside a `requests` rule",
        variant: Variant::BesideRequests,
        ..REFUSED
    },
    Row { name: "refused, 1 source, shared through Redis", variant: Variant::Redis, ..REFUSED },
    Row {
        name: "refused, 1 source, by the last of 64 rules",
        variant: Variant::SixtyFourRules,
        ..REFUSED
    },
    Row {
        name: "refused, 10,000 sources, with `top` running",
        sources: Sources::Known(10_000),
        variant: Variant::Top,
        ..REFUSED
    },
    Row { name: "another port", fate: Fate::Ignored, ..REFUSED },
];
