//! Settings from a TOML file.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use limiter_common::rule::{MAX_GROUPS, MAX_RULES};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use toml_parser::lexer::TokenKind::{Comma, Dot, Equals, LeftCurlyBracket, LeftSquareBracket};

use super::section::{Item, Section};
use crate::{
    compression::{self, Compression},
    error::ConfigError,
    lists::MOST_PREFIXES,
    settings::of_agent::OF_AGENT,
    settings::of_rule::OF_RULE,
    settings::{Arity, Setting},
    text::{Printable, nearest, quoted},
};

const LARGEST_CONFIG_MIB: u64 = 32;
/// Signs that start a setting, a table or a list. The most rules and groups, with every setting, have a tenth of this.
const MOST_STRUCTURE: usize = 50_000;
/// A file of the largest size with a short prefix on each line has fewer.
const MOST_TOKENS: usize = 12_000_000;
const LONGEST_PLACE: usize = 256;
const RULE: &str = "rule";
const GROUPS: &str = "groups";

#[derive(Default)]
pub struct Document {
    pub agent: Section,
    pub groups: Vec<(Item, Vec<Item>)>,
    pub rules: Vec<Section>,
}

/// A file's text, if it is within the limit. The error is the cause in words.
pub fn read_text(path: &Path, largest_mib: u64) -> Result<String, String> {
    read_bytes(path, largest_mib).map(text_of)
}

pub fn decode(input: impl Read, name: &str, largest_mib: u64) -> Result<String, String> {
    read_all(input, name, largest_mib).map(text_of)
}

fn text_of(bytes: Vec<u8>) -> String {
    encoding_rs::UTF_8.decode(&bytes).0.into_owned()
}

pub fn read_bytes(path: &Path, largest_mib: u64) -> Result<Vec<u8>, String> {
    let name = Printable(&path.to_string_lossy()).to_string();
    let file = File::open(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    read_all(file, &name, largest_mib)
}

fn read_all(input: impl Read, name: &str, largest_mib: u64) -> Result<Vec<u8>, String> {
    let (largest, mut bytes) = (largest_mib << 20, Vec::new());
    match input.take(largest + 1).read_to_end(&mut bytes) {
        Err(error) => Err(format!("cannot read {name}: {error}")),
        Ok(size) if size as u64 > largest => {
            Err(format!("{name} is over the limit of {largest_mib} MiB"))
        }
        Ok(_) => match compression::of(&bytes) {
            Some(Compression { name: format, command }) => Err(format!(
                "{name} is compressed with {format}; unpack it first, with `{command}`"
            )),
            None => Ok(bytes),
        },
    }
}

pub fn read(path: &Path) -> Result<Document, ConfigError> {
    let text = read_text(path, LARGEST_CONFIG_MIB).map_err(ConfigError::new)?;
    let source = Source {
        path: path.into(),
        line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
    };
    source.check_size(&text)?;
    let table = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(source.line(offset) - 1).unwrap_or_default();
        let cause = format!("this is not TOML: {}, in {}", error.message(), quoted(line.trim()));
        ConfigError::at(source.place(offset), cause)
    })?;
    if table.get_ref().is_empty() {
        // Likelier to be half saved than to mean "limit nothing".
        return Err(ConfigError::at(source.place(0), "the file has no settings"));
    }
    source.document(table.get_ref())
}

struct Source {
    path: Arc<Path>,
    line_ends: Vec<usize>,
}

impl Source {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), self.line(offset))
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

    fn item(&self, name: &str, text: &str, offset: usize) -> Item {
        // Each of a group's members has a copy, and an overlong name is refused only later.
        let name = &name[..name.floor_char_boundary(LONGEST_PLACE)];
        let place = format!("{}: {}", self.place(offset), Printable(name));
        Item { text: text.to_owned(), place, file: Some(self.path.clone()) }
    }

    fn document(&self, table: &DeTable) -> Result<Document, ConfigError> {
        let mut document = Document::default();
        for (name, value) in table {
            let misshapen = |advice| ConfigError::at(self.place(name.span().start), advice);
            match (&**name.get_ref(), value.get_ref()) {
                (RULE, _) => {
                    for rule in one_or_many(value) {
                        let advice = "write each rule under a line [[rule]]";
                        let table = rule.get_ref().as_table().ok_or_else(|| misshapen(advice))?;
                        document.rules.push(self.rule(table, rule.span().start)?);
                    }
                }
                (GROUPS, DeValue::Table(groups)) => document.groups = self.groups(groups)?,
                (GROUPS, _) => return Err(misshapen("write groups under a line [groups]")),
                _ => self.add(&mut document.agent, OF_AGENT, name, value)?,
            }
        }
        Ok(document)
    }

    fn rule(&self, table: &DeTable, offset: usize) -> Result<Section, ConfigError> {
        let mut rule = Section { place: Some(self.place(offset)), ..Section::default() };
        table.iter().try_for_each(|(name, value)| self.add(&mut rule, OF_RULE, name, value))?;
        Ok(rule)
    }

    /// In the order of the file.
    fn groups(&self, table: &DeTable) -> Result<Vec<(Item, Vec<Item>)>, ConfigError> {
        let mut groups: Vec<_> = table.iter().collect();
        groups.sort_by_key(|(name, _)| name.span().start);
        let groups = groups.into_iter().map(|(name, value)| {
            let title = self.item(GROUPS, name.get_ref(), name.span().start);
            Ok((title, self.items(name.get_ref(), value)?))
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
            return Err(ConfigError::at(place, unknown_setting(name, known)));
        };
        let mut items = self.items(name, value)?;
        if setting.arity != Arity::Many && items.len() != 1 {
            return Err(ConfigError::at(place, format!("{name} takes one value, not a list")));
        }
        if items.is_empty() {
            // So that a complaint about the empty list has its line.
            items.push(self.item(name, "", value.span().start));
        }
        section.items.insert(setting.name, items);
        Ok(())
    }

    fn items(&self, name: &str, value: &Spanned<DeValue>) -> Result<Vec<Item>, ConfigError> {
        let items = one_or_many(value).iter().map(|value| {
            let item = |text: &str| self.item(name, text, value.span().start);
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
    if is_in(OF_AGENT) {
        return format!("{name} is not a rule's key; move it to the top of the file");
    }
    if is_in(OF_RULE) {
        return format!("{name} is a rule's key; put it under a line [[rule]]");
    }
    let names = known.iter().map(|setting| setting.name);
    match nearest(name, names.clone().chain([RULE, GROUPS])) {
        Some(meant) => format!("unknown key {}; did you mean {meant}?", quoted(name)),
        None => format!(
            "unknown key {}; the keys are {}",
            quoted(name),
            crate::text::listed(names, "and")
        ),
    }
}
