//! Joining flags and the file into one value.

use std::path::PathBuf;

use limiter_common::rule::{MAX_GROUPS, MAX_RULES};

use super::{
    agent::AgentSettings,
    error::ConfigError,
    lists::parse_prefix,
    model::Policy,
    origin::Origin,
    prefixes::{Group, Reader},
    rule::{self, Rule, limit::Limit},
    settings::{of_agent, of_rule},
    sizes::ListSizes,
    source::{
        file::{self, Document},
        flags::Flags,
        section::{Item, Section},
    },
};
use crate::text::quoted;

const DEFAULT_REPLY_RATE: &str = "1000/s";
const REDIS_VARIABLE: &str = "LIMITER_REDIS";

#[derive(Debug)]
pub struct Config {
    pub agent: AgentSettings,
    pub policy: Policy,
    /// What a reload will read.
    pub files: Vec<PathBuf>,
    pub sizes: ListSizes,
    /// About the list files.
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads the file and its lists afresh.
    pub fn load(flags: &Flags) -> Result<Self, ConfigError> {
        let document = document(flags)?;
        let mut reader = Reader::new(document.agent.items(of_agent::GEO))?;
        read_groups(&document.groups, &mut reader)?;
        let dry_run = flags.rule.switch(of_rule::DRY_RUN)?;
        let mut rules = read_rules(&document.rules, &mut reader)?;
        rules.iter_mut().for_each(|rule| rule.dry_run |= dry_run);
        let replies = document.agent.one(of_agent::REPLY_RATE, Limit::of_packets)?;
        let policy = Policy {
            rules,
            replies: replies
                .unwrap_or_else(|| Limit::of_packets(DEFAULT_REPLY_RATE).expect("a rate")),
            allow: reader.prefixes(document.agent.items(of_agent::ALLOW))?,
            deny: reader.prefixes(document.agent.items(of_agent::DENY))?,
            groups: reader.groups,
            geo: reader.geo,
            origins: reader.origins,
            dry_run,
        };
        let files = flags.config.iter().cloned().chain(reader.files).collect();
        let agent = AgentSettings::parse(&document.agent)?;
        let shared = policy.rules.iter().position(|rule| rule.shared.is_some());
        if let (Some(position), None) = (shared, &agent.redis) {
            let cause =
                format!("a shared limit needs redis, or {REDIS_VARIABLE} in the environment");
            return Err(document.rules[position].error(of_rule::CLUSTER, cause));
        }
        let sizes = ListSizes::new(&policy, reader.sizes);
        Ok(Self { agent, policy, files, sizes, warnings: reader.warnings })
    }

    /// For a command that can do without rules.
    pub fn load_if_any(flags: &Flags) -> Result<(AgentSettings, Option<Policy>), ConfigError> {
        if flags.config.is_none() && flags.rule.items.is_empty() {
            return Ok((AgentSettings::parse(&flags.agent)?, None));
        }
        Self::load(flags).map(|config| (config.agent, Some(config.policy)))
    }
}

fn document(flags: &Flags) -> Result<Document, ConfigError> {
    let rule_flag = of_rule::OF_RULE
        .iter()
        .find(|setting| setting.name != of_rule::DRY_RUN.name && flags.rule.has(setting));
    let mut document = match (&flags.config, rule_flag) {
        (Some(_), Some(setting)) => {
            return Err(flags.rule.error(setting, "with --config, rules go in the file"));
        }
        (Some(path), None) => file::read(path)?,
        (None, None) if flags.agent.has(of_agent::DENY) => Document::default(),
        (None, _) => Document { rules: vec![flags.rule.clone()], ..Document::default() },
    };
    document
        .agent
        .items
        .extend(redis_of_environment().map(|url| (of_agent::REDIS.name, vec![url])));
    document.agent.items.extend(flags.agent.items.clone());
    Ok(document)
}

fn redis_of_environment() -> Option<Item> {
    let text = std::env::var_os(REDIS_VARIABLE)?.to_string_lossy().into_owned();
    (!text.trim().is_empty()).then(|| Item { text, place: REDIS_VARIABLE.to_owned(), file: None })
}

fn read_groups(groups: &[(Item, Vec<Item>)], reader: &mut Reader) -> Result<(), ConfigError> {
    if let Some((title, _)) = groups.get(MAX_GROUPS) {
        return Err(title.error(format!("that is over the limit of {MAX_GROUPS} groups")));
    }
    for (title, members) in groups {
        let name = rule::name(&title.text).map_err(|cause| title.error(cause))?;
        let is_taken = parse_prefix(&name).is_ok() || matches!(Origin::parse(&name), Some(Ok(_)));
        if is_taken || name.starts_with('@') || title.parts().ne([&*name]) {
            return Err(title.error(format!("{} would not be read as a name", quoted(&name))));
        }
        let prefixes = reader.prefixes(members)?;
        reader.groups.push(Group { name, prefixes });
    }
    Ok(())
}

fn read_rules(sections: &[Section], reader: &mut Reader) -> Result<Vec<Rule>, ConfigError> {
    if let Some(extra) = sections.get(MAX_RULES) {
        let place = extra.place.as_deref().unwrap_or_default();
        return Err(ConfigError::at(place, format!("that is over the limit of {MAX_RULES} rules")));
    }
    let mut rules: Vec<Rule> = Vec::new();
    for section in sections {
        let rule = Rule::parse(section, reader)?;
        if !rule.name.is_empty() && rules.iter().any(|earlier| earlier.name == rule.name) {
            return Err(section
                .error(of_rule::NAME, format!("another rule is named {}", quoted(&rule.name))));
        }
        rules.push(rule);
        if let Some(cause) = rule::excess(&rules) {
            return Err(section.error(of_rule::UNIT, cause));
        }
    }
    for (position, section) in sections.iter().enumerate() {
        if rules[position].name.is_empty() {
            rules[position].name = match section.place {
                None => "default".to_owned(),
                Some(_) => name_after_port(&rules[position], &rules),
            };
        }
    }
    Ok(rules)
}

/// Not after its position, because a rule's buckets follow its name when rules are reordered.
fn name_after_port(rule: &Rule, rules: &[Rule]) -> String {
    let first = rule.ports.iter().next().filter(|_| !rule.ports.is_any());
    let any = if rule.protocols.have_ports() { "port-any" } else { "icmp" };
    let stem = first.map_or(any.to_owned(), |port| format!("port-{port}"));
    let mut names =
        std::iter::once(stem.clone()).chain((2..).map(|count| format!("{stem}-{count}")));
    names.find(|name| rules.iter().all(|rule| rule.name != *name)).expect("the names never end")
}
