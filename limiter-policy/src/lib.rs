//! From text to one validated value.
//!
//! Every [`source`] of settings becomes sections of plain text, and only those are parsed, so a
//! setting means the same wherever it is written. A new setting of a rule is declared in
//! `settings/of_rule.rs`, and `rule/effects.rs` then fails to compile until it says what the setting does.
//!
//! The crate reads only what the settings name: the configuration files, their list and `geo` files,
//! `LIMITER_REDIS`, the port of a service's name, and the address of a host name in `metrics`. It does not inspect the host and
//! does not log. The caller passes in [`HostPorts`], and gets warnings back as values.
//!
//! [`text`] and [`compression`] are not about policy. They are here because both this crate and the
//! agent need them, and the agent already depends on this crate.

mod agent;
pub mod compression;
mod config;
mod describe;
mod error;
mod geo;
mod lists;
mod model;
mod origin;
mod prefix_set;
mod prefixes;
mod recovery;
mod redis_url;
mod rule;
mod schema;
mod scope;
mod services;
mod settings;
mod shadows;
mod sizes;
mod source;
pub mod text;
mod values;
mod warnings;

pub use self::{
    agent::{
        AgentSettings, DEFAULT_CONTROL, DEFAULT_EVENTS, DEFAULT_STATE_DIR, MaxKeys, Mode, Place,
    },
    config::Config,
    error::ConfigError,
    geo::{Geo, Location},
    lists::{List, parse_prefix},
    model::Policy,
    origin::{Country, Origin},
    prefix_set::PrefixSet,
    prefixes::{Addresses, Group, read_list},
    redis_url::{Host, Login, RedisUrl, Servers, Tls},
    rule::{
        Rule,
        challenge::Challenge,
        choices::{Action, KeyBy, OnRedisFailure},
        effects::Effects,
        limit::{Algorithm, Limit, Unit},
        ports::Ports,
        protocols::{Protocol, Protocols},
        requests::Requests,
    },
    schema::schema,
    scope::Scope,
    services::Services,
    settings::{Setting, of_rule::OF_RULE as RULE_SETTINGS},
    sizes::{ListChange, ListSizes},
    source::flags::Flags,
    values::{choice as parse_choice, duration as parse_duration},
    warnings::{ACKS_COUNT, HostPorts, UNREADABLE},
};
