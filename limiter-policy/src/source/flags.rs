//! Settings from the command line.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};

use super::section::{Item, Section};
use crate::keys::{self, Arity, Key};

const CONFIG: &str = "config";

#[derive(Clone, Debug)]
pub struct Flags {
    pub(crate) config: Option<PathBuf>,
    pub(crate) agent: Section,
    pub(crate) rule: Section,
}

fn argument(key: &Key, heading: &'static str) -> Arg {
    let argument = Arg::new(key.name).long(key.flag()).help(key.help).help_heading(heading);
    let with_value =
        |argument: Arg| argument.value_name(key.placeholder).allow_negative_numbers(true);
    match key.arity {
        Arity::Switch => argument.action(ArgAction::SetTrue),
        Arity::One => with_value(argument),
        Arity::Many => with_value(argument).action(ArgAction::Append),
    }
}

fn section(keys: &[&Key], matches: &ArgMatches) -> Section {
    let given =
        keys.iter().filter(|key| matches.value_source(key.name) == Some(ValueSource::CommandLine));
    let items = given.map(|key| {
        let texts = matches.get_raw(key.name).into_iter().flatten();
        let items = texts.map(|text| Item {
            text: text.to_string_lossy().into_owned(),
            place: format!("--{}", key.flag()),
            file: None,
        });
        (key.name, items.collect())
    });
    Section { place: None, items: items.collect() }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new(CONFIG)
            .long(CONFIG)
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf));
        command
            .arg(config.help("A TOML file with any number of rules; the agent's flags override it"))
            .args(keys::OF_RULE.iter().map(|key| argument(key, "The rule")))
            .args(keys::OF_AGENT.iter().map(|key| argument(key, "The agent")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            config: matches.get_one(CONFIG).cloned(),
            agent: section(keys::OF_AGENT, matches),
            rule: section(keys::OF_RULE, matches),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Flags {
    /// From words as they would follow the program's name.
    pub fn from_words<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self, clap::Error> {
        let command = Self::augment_args(Command::new("").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(words)?)
    }
}
