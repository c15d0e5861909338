//! Settings from the command line.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};

use super::section::{Item, Section};
use crate::{
    settings::of_agent::OF_AGENT,
    settings::of_rule::OF_RULE,
    settings::{Arity, Setting},
};

const CONFIG: &str = "config";

#[derive(Clone, Debug)]
pub struct Flags {
    pub(crate) config: Option<PathBuf>,
    pub(crate) agent: Section,
    pub(crate) rule: Section,
}

fn argument(setting: &Setting, heading: &'static str) -> Arg {
    let argument =
        Arg::new(setting.name).long(setting.flag()).help(setting.help()).help_heading(heading);
    let with_value =
        |argument: Arg| argument.value_name(setting.placeholder).allow_negative_numbers(true);
    match setting.arity {
        Arity::Switch => argument.action(ArgAction::SetTrue),
        Arity::One => with_value(argument),
        Arity::Many => with_value(argument).action(ArgAction::Append),
    }
}

fn section(settings: &[&Setting], matches: &ArgMatches) -> Section {
    let given = settings
        .iter()
        .filter(|setting| matches.value_source(setting.name) == Some(ValueSource::CommandLine));
    let items = given.map(|setting| {
        let texts = matches.get_raw(setting.name).into_iter().flatten();
        let items = texts.map(|text| Item {
            text: text.to_string_lossy().into_owned(),
            setting: setting.name,
            place: format!("--{}", setting.flag()),
            file: None,
        });
        (setting.name, items.collect())
    });
    Section { items: items.collect(), ..Section::default() }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new(CONFIG)
            .long(CONFIG)
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf));
        command
            .arg(config.help("A TOML file with any number of rules; the agent's flags override it"))
            .args(OF_RULE.iter().map(|setting| argument(setting, "The rule")))
            .args(OF_AGENT.iter().map(|setting| argument(setting, "The agent")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            config: matches.get_one(CONFIG).cloned(),
            agent: section(OF_AGENT, matches),
            rule: section(OF_RULE, matches),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Flags {
    pub fn has_config(&self) -> bool {
        self.config.is_some()
    }

    /// From words as they would follow the program's name.
    pub fn from_words<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self, clap::Error> {
        let command = Self::augment_args(Command::new("").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(words)?)
    }
}
