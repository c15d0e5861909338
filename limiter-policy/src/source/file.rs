//! Settings from a TOML file.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    sync::Arc,
};

use limiter_common::rule::{MAX_GROUPS, MAX_RULES};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use toml_parser::lexer::TokenKind::{Comma, Dot, Equals, LeftCurlyBracket, LeftSquareBracket};

use super::section::{Item, Section};
use crate::{
    error::{ConfigError, Mistakes},
    lists::MOST_PREFIXES,
    settings::of_agent::OF_AGENT,
    settings::of_rule::OF_RULE,
    settings::{Arity, Setting},
    text::{Printable, nearest, quoted},
};

pub const LARGEST_CONFIG_MIB: u64 = 32;
/// Signs that start a setting, a table or a list. The most rules and groups, with every setting, have a tenth of this.
const MOST_STRUCTURE: usize = 50_000;
/// A file of the largest size with a short prefix on each line has fewer.
const MOST_TOKENS: usize = 12_000_000;
const LONGEST_PLACE: usize = 256;
pub const RULE: &str = "rule";
pub const GROUPS: &str = "groups";
pub const INCLUDE: &str = "include";

#[derive(Default)]
pub struct Document {
    pub agent: Section,
    pub groups: Vec<(Item, Vec<Item>)>,
    pub rules: Vec<Section>,
    /// The patterns in its `include`.
    pub patterns: Vec<Item>,
    /// The files that those have brought in, and the folders in which more may appear.
    pub included: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// It has only comments and blank lines.
    pub is_blank: bool,
}

/// A setting that is unknown or misshapen goes to `mistakes`, and the rest is read. So does a slip in the syntax that
/// surely ends with its line, such as `rate = 10/s` without quotes. Any other slip is an error.
pub fn parse(path: &Path, text: &str, mistakes: &mut Mistakes) -> Result<Document, ConfigError> {
    /// The text is parsed again after each slip, which must stay quick.
    const MOST_PARSED_AGAIN: usize = 4 << 20;
    let (mut text, mut slips) = (Cow::from(text), Vec::new());
    loop {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let source = Source { path: path.into(), line_ends, slips: &slips };
        source.check_size(&text)?;
        let (offset, message) = match DeTable::parse(&text) {
            Ok(table) => return Ok(source.document(table.get_ref(), mistakes)),
            Err(error) => (error.span().map_or(0, |span| span.start), error.message().to_owned()),
        };
        let (number, place) = (source.line(offset), source.place(offset));
        let mut lines: Vec<_> = text.split('\n').collect();
        let cause = format!("this is not TOML: {message}, in {}", quoted(lines[number - 1].trim()));
        let may_go_on = !mistakes.is_full() && text.len() * (slips.len() + 1) <= MOST_PARSED_AGAIN;
        let Some(mended) = mend(lines[number - 1]).filter(|_| may_go_on) else {
            mistakes.add(ConfigError::at(
                place,
                format!("{cause}; the rest can be checked only once that is fixed"),
            ));
            return Err(mistakes.finish().expect_err("one was just added"));
        };
        mistakes.add(ConfigError::at(&place, &cause));
        lines[number - 1] = &mended;
        text = lines.join("\n").into();
        slips.push((number, cause));
    }
}

/// The line with a value that is TOML and that no setting takes, if its own value is all that is wrong with it.
fn mend(line: &str) -> Option<String> {
    let (name, value) = line.split_once('=')?;
    let may_go_on = value.matches('[').count() > value.matches(']').count()
        || ["\'\'\'", "\"\"\"", "{"].iter().any(|it| value.contains(it));
    let mended = format!("{name}= {{}}");
    (!may_go_on && DeTable::parse(line.trim_end()).is_err() && DeTable::parse(&mended).is_ok())
        .then_some(mended)
}

/// A setting's name, and the key as it is written.
type Label<'a> = (&'static str, &'a str);

struct Source<'a> {
    /// The number of each line that was mended, and what was wrong with it.
    slips: &'a [(usize, String)],
    path: Arc<Path>,
    line_ends: Vec<usize>,
}

impl Source<'_> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn place(&self, offset: usize) -> String {
        format!("{}:{}", Printable(&self.path.to_string_lossy()), self.line(offset))
    }

    /// Parsing takes up to a hundred times the text's memory, and counting its tokens takes none.
    fn check_size(&self, text: &str) -> Result<(), ConfigError> {
        let (mut structure, mut commas) = (0, 0);
        for (count, token) in toml_parser::Source::new(text).lex().enumerate() {
            match token.kind() {
                Equals | Dot | LeftSquareBracket | LeftCurlyBracket => structure += 1,
                Comma => commas += 1,
                _ => {}
            }
            let cause = if structure > MOST_STRUCTURE {
                format!(
                    "that is over the limit of {MAX_RULES} rules and {MAX_GROUPS} groups, or not a configuration"
                )
            } else if commas > MOST_PREFIXES || count > MOST_TOKENS {
                format!(
                    "that is too many values or lines; put long lists, of at most {MOST_PREFIXES} prefixes in all, in list files"
                )
            } else {
                continue;
            };
            return Err(ConfigError::at(self.place(token.span().start()), cause));
        }
        Ok(())
    }

    /// `name` is the key as it is written, which for a group is not its `setting`.
    fn item(&self, (setting, name): Label, text: &str, offset: usize) -> Item {
        // Each of a group's members has a copy, and an overlong name is refused only later.
        let name = &name[..name.floor_char_boundary(LONGEST_PLACE)];
        let place = format!("{}: {}", self.place(offset), Printable(name));
        Item { text: text.to_owned(), setting, place, file: Some(self.path.clone()) }
    }

    fn document(&self, table: &DeTable, mistakes: &mut Mistakes) -> Document {
        let mut document = Document { is_blank: table.is_empty(), ..Document::default() };
        for (name, value) in table {
            let misshapen = |advice| ConfigError::at(self.place(name.span().start), advice);
            match (&**name.get_ref(), value.get_ref()) {
                (RULE, _) => {
                    for rule in one_or_many(value) {
                        match rule.get_ref().as_table() {
                            Some(table) => {
                                document.rules.push(self.rule(table, rule.span().start, mistakes))
                            }
                            None => {
                                mistakes.add(misshapen("write each rule under a line [[rule]]"))
                            }
                        }
                    }
                }
                (GROUPS, DeValue::Table(groups)) => document.groups = self.groups(groups, mistakes),
                (GROUPS, _) => mistakes.add(misshapen("write groups under a line [groups]")),
                (INCLUDE, _) => {
                    document.patterns =
                        mistakes.note(self.items((INCLUDE, INCLUDE), value)).unwrap_or_default();
                }
                _ => drop(mistakes.note(self.add(&mut document.agent, OF_AGENT, name, value))),
            }
        }
        document
    }

    fn rule(&self, table: &DeTable, offset: usize, mistakes: &mut Mistakes) -> Section {
        let mut rule = Section { place: Some(self.place(offset)), ..Section::default() };
        for (name, value) in table {
            mistakes.note(self.add(&mut rule, OF_RULE, name, value));
        }
        rule
    }

    /// In the order of the file.
    fn groups(&self, table: &DeTable, mistakes: &mut Mistakes) -> Vec<(Item, Vec<Item>)> {
        let mut groups: Vec<_> = table.iter().collect();
        groups.sort_by_key(|(name, _)| name.span().start);
        let groups = groups.into_iter().map(|(name, value)| {
            let title = self.item((GROUPS, GROUPS), name.get_ref(), name.span().start);
            (title, mistakes.note(self.items((GROUPS, name.get_ref()), value)).unwrap_or_default())
        });
        groups.collect()
    }

    fn add(
        &self,
        section: &mut Section,
        known: &[&'static Setting],
        name: &Spanned<impl AsRef<str>>,
        value: &Spanned<DeValue>,
    ) -> Result<(), ConfigError> {
        let (place, name) = (self.place(name.span().start), name.get_ref().as_ref());
        let Some(setting) = known.iter().find(|setting| setting.name == name) else {
            section.unread.extend(nearest(name, known.iter().map(|setting| setting.name)));
            return Err(ConfigError::at(place, unknown_setting(name, known)));
        };
        let label = (setting.name, name);
        let items = self.items(label, value).and_then(|items| match items.len() {
            1 => Ok(items),
            _ if setting.arity != Arity::Many => {
                Err(ConfigError::at(place, format!("{name} takes one value, not a list")))
            }
            // So that a complaint about the empty list has its line.
            0 => Ok(vec![self.item(label, "", value.span().start)]),
            _ => Ok(items),
        });
        section
            .items
            .insert(setting.name, items.inspect_err(|_| section.unread.push(setting.name))?);
        Ok(())
    }

    fn items(&self, label: Label, value: &Spanned<DeValue>) -> Result<Vec<Item>, ConfigError> {
        let start = value.span().start;
        if let Some((_, cause)) = self.slips.iter().find(|(line, _)| *line == self.line(start)) {
            return Err(ConfigError::at(self.place(start), cause));
        }
        let items = one_or_many(value).iter().map(|value| {
            let item = |text: &str| self.item(label, text, value.span().start);
            match value.get_ref() {
                DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                    Err(item("").error("the value is not UTF-8; save the file as UTF-8"))
                }
                DeValue::String(text) => Ok(item(text)),
                DeValue::Integer(number) if number.radix() == 10 => Ok(item(number.as_str())),
                DeValue::Float(number) => {
                    Ok(item(&number.as_str().parse().unwrap_or(f64::NAN).to_string()))
                }
                DeValue::Boolean(switch) => Ok(item(&switch.to_string())),
                _ => Err(item("").error("write a decimal number, or text in quotes")),
            }
        });
        items.collect()
    }
}

fn one_or_many<'a, 'text>(value: &'a Spanned<DeValue<'text>>) -> &'a [Spanned<DeValue<'text>>] {
    match value.get_ref() {
        DeValue::Array(values) => values,
        _ => std::slice::from_ref(value),
    }
}

fn unknown_setting(name: &str, known: &[&Setting]) -> String {
    let is_in = |settings: &[&Setting]| settings.iter().any(|setting| setting.name == name);
    if is_in(OF_AGENT) || name == INCLUDE {
        return format!("{name} is not a rule's setting; move it to the top of the file");
    }
    if is_in(OF_RULE) {
        return format!("{name} is a rule's setting; put it under a line [[rule]]");
    }
    let names = known.iter().map(|setting| setting.name);
    match nearest(name, names.clone().chain([RULE, GROUPS, INCLUDE])) {
        Some(meant) => format!("unknown setting {}; did you mean {meant}?", quoted(name)),
        None => format!(
            "unknown setting {}; the settings are {}",
            quoted(name),
            crate::text::listed(names, "and")
        ),
    }
}
