//! Joining flags and the file into one value.

use std::path::PathBuf;

use limiter_common::rule::{MAX_GROUPS, MAX_RULES};

use super::{
    agent::AgentSettings,
    error::{ConfigError, Mistakes},
    lists::parse_prefix,
    model::Policy,
    origin::Origin,
    prefixes::{Group, Reader},
    recovery::read_all,
    rule::{self, Rule, limit::Limit},
    settings::{of_agent, of_rule},
    sizes::ListSizes,
    source::{
        file::Document,
        flags::Flags,
        include,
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
    /// About the included files and the list files.
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads the files and their lists afresh. An error has every mistake that was found.
    pub fn load(flags: &Flags) -> Result<Self, ConfigError> {
        let mistakes = &mut Mistakes::default();
        let document = document(flags, mistakes)?;
        let mut reader = Reader::new(document.agent.items(of_agent::GEO), mistakes);
        read_groups(&document.groups, &mut reader, mistakes);
        let dry_run = flags.rule.switch(of_rule::DRY_RUN)?;
        let mut rules = read_rules(&document.rules, &mut reader, mistakes);
        let replies =
            mistakes.note(document.agent.one(of_agent::REPLY_RATE, Limit::of_packets)).flatten();
        let [allow, deny] = [of_agent::ALLOW, of_agent::DENY].map(|list| {
            mistakes.note(reader.prefixes(document.agent.items(list))).unwrap_or_default()
        });
        let agent = read_all(&document.agent, mistakes, AgentSettings::parse);
        let names_redis = document.agent.has(of_agent::REDIS)
            || document.agent.unread.contains(&of_agent::REDIS.name);
        let is_shared = |rule: &&Section| rule.switch(of_rule::CLUSTER).unwrap_or(false);
        if let Some(rule) = document.rules.iter().find(is_shared).filter(|_| !names_redis) {
            let cause =
                format!("a shared limit needs redis, or {REDIS_VARIABLE} in the environment");
            mistakes.add(rule.error(of_rule::CLUSTER, cause));
        }
        mistakes.finish()?;

        name_rules(&mut rules, &document.rules);
        rules.iter_mut().for_each(|rule| rule.dry_run |= dry_run);
        let replies =
            replies.unwrap_or_else(|| Limit::of_packets(DEFAULT_REPLY_RATE).expect("a rate"));
        let Reader { groups, geo, origins, files, sizes, warnings, .. } = reader;
        let policy = Policy { rules, replies, allow, deny, groups, geo, origins, dry_run };
        Ok(Self {
            agent: agent.expect("only a mistake leaves the settings unread"),
            files: flags.config.iter().cloned().chain(document.included).chain(files).collect(),
            sizes: ListSizes::new(&policy, sizes),
            policy,
            warnings: [document.warnings, warnings].concat(),
        })
    }

    /// For a command that can do without rules.
    pub fn load_if_any(flags: &Flags) -> Result<(AgentSettings, Option<Policy>), ConfigError> {
        if flags.config.is_none() && flags.rule.items.is_empty() {
            return Ok((AgentSettings::parse(&flags.agent)?, None));
        }
        Self::load(flags).map(|config| (config.agent, Some(config.policy)))
    }
}

fn document(flags: &Flags, mistakes: &mut Mistakes) -> Result<Document, ConfigError> {
    let rule_flag = of_rule::OF_RULE
        .iter()
        .find(|setting| setting.name != of_rule::DRY_RUN.name && flags.rule.has(setting));
    let mut document = match (&flags.config, rule_flag) {
        (Some(_), Some(setting)) => {
            return Err(flags.rule.error(setting, "with --config, rules go in the file"));
        }
        (Some(path), None) => include::read(path, mistakes)?,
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
    (!text.trim().is_empty()).then(|| Item {
        text,
        setting: of_agent::REDIS.name,
        place: REDIS_VARIABLE.to_owned(),
        file: None,
    })
}

/// A group with a mistake is still added, so that the rules that name it do not look wrong.
fn read_groups(groups: &[(Item, Vec<Item>)], reader: &mut Reader, mistakes: &mut Mistakes) {
    if let Some((title, _)) = groups.get(MAX_GROUPS) {
        mistakes.add(title.error(format!("that is over the limit of {MAX_GROUPS} groups")));
    }
    for (title, members) in groups.iter().take(MAX_GROUPS) {
        mistakes.note(check_group_name(title).map_err(|cause| title.error(cause)));
        let prefixes = mistakes.note(reader.prefixes(members)).unwrap_or_default();
        reader.groups.push(Group { name: title.text.clone(), prefixes });
    }
}

fn check_group_name(title: &Item) -> Result<(), String> {
    let name = rule::name(&title.text)?;
    let is_taken = parse_prefix(&name).is_ok() || matches!(Origin::parse(&name), Some(Ok(_)));
    if is_taken || name.starts_with('@') || title.parts().ne([&*name]) {
        return Err(format!("{} would not be read as a name", quoted(&name)));
    }
    Ok(())
}

/// Leaves out each rule that has a mistake.
fn read_rules(sections: &[Section], reader: &mut Reader, mistakes: &mut Mistakes) -> Vec<Rule> {
    if let Some(extra) = sections.get(MAX_RULES) {
        let place = extra.place.as_deref().unwrap_or_default();
        mistakes
            .add(ConfigError::at(place, format!("that is over the limit of {MAX_RULES} rules")));
    }
    let (mut rules, mut names) = (Vec::new(), Vec::<&Item>::new());
    for section in sections.iter().take(MAX_RULES) {
        if let Some(name) = section.items(of_rule::NAME).first() {
            if let Some(first) = names.iter().find(|first| first.text.trim() == name.text.trim()) {
                mistakes.add(name.error(format!(
                    "another rule is named {}, at {}",
                    quoted(name.text.trim()),
                    first.line()
                )));
            }
            names.push(name);
        }
        let count = reader.count;
        rules.extend(read_all(section, mistakes, |section| {
            // The rule's lists count towards the limit once, however often they are read.
            reader.count = count;
            Rule::parse(section, reader)
        }));
        if let Some(cause) = rule::excess(&rules) {
            mistakes.add(section.error(of_rule::UNIT, cause));
            rules.pop();
        }
    }
    rules
}

fn name_rules(rules: &mut [Rule], sections: &[Section]) {
    for (position, section) in sections.iter().enumerate() {
        if rules[position].name.is_empty() {
            rules[position].name = match section.place {
                None => "default".to_owned(),
                Some(_) => name_after_port(&rules[position], rules),
            };
        }
    }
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
