//! The configuration's JSON Schema, made from the declaration of each setting.
//!
//! It describes a file's shape: its keys, which take a list, and the words that a choice takes. Whether `"10/min"`
//! is a rate, or two settings go together, is for `check` to say.

use limiter_common::rule::{MAX_GROUPS, MAX_RULES};
use serde_json::{Map, Value, json};
use strum::VariantNames;

use crate::{
    agent::Mode,
    rule::{
        choices::{Action, KeyBy, OnRedisFailure},
        limit::{Algorithm, Unit},
    },
    settings::{Arity, Setting, of_agent, of_rule},
    source::file::{GROUPS, INCLUDE, RULE},
    values::{FALSE, TRUE},
};

const CHOICES: [(&Setting, &[&str]); 6] = [
    (of_agent::MODE, Mode::VARIANTS),
    (of_rule::UNIT, Unit::VARIANTS),
    (of_rule::ALGORITHM, Algorithm::VARIANTS),
    (of_rule::KEY, KeyBy::VARIANTS),
    (of_rule::ACTION, Action::VARIANTS),
    (of_rule::ON_REDIS_FAILURE, OnRedisFailure::VARIANTS),
];

/// These take `false` for `"off"`.
const MAY_BE_OFF: [&Setting; 4] =
    [of_agent::METRICS, of_agent::EVENTS, of_rule::CHALLENGE, of_rule::PER_NETWORK];

pub fn schema() -> Value {
    let texts = || one_or_many(json!({"type": "string"}));
    let rule = json!({"$ref": "#/definitions/rule"});
    let mut top = properties(of_agent::OF_AGENT);
    top.extend([
        (INCLUDE, "More files to read, such as conf.d/*.toml, relative to this one", texts()),
        (GROUPS, "Named lists of prefixes", json!({"type": "object", "maxProperties": MAX_GROUPS, "additionalProperties": texts()})),
        (RULE, "The rules, in the order in which they apply", json!({"anyOf": [{"type": "array", "maxItems": MAX_RULES, "items": rule}, rule]})),
    ].map(|(name, help, shape)| (name.to_owned(), described(shape, help))));
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "The configuration of limiter-agent",
        "type": "object",
        "properties": top,
        "additionalProperties": false,
        "definitions": {
            "rule": {"type": "object", "properties": properties(of_rule::OF_RULE), "additionalProperties": false},
        },
    })
}

fn properties(settings: &[&Setting]) -> Map<String, Value> {
    settings
        .iter()
        .map(|setting| (setting.name.to_owned(), described(shape(setting), &setting.help())))
        .collect()
}

fn described(mut shape: Value, help: &str) -> Value {
    shape["description"] = help.into();
    shape
}

fn shape(setting: &Setting) -> Value {
    let plain = json!({"type": ["string", "number"]});
    match (setting.arity, CHOICES.iter().find(|(chooser, _)| chooser.name == setting.name)) {
        (Arity::Switch, _) => {
            json!({"anyOf": [{"type": "boolean"}, {"enum": [0, 1]}, spellings(&[TRUE, FALSE].concat())]})
        }
        (Arity::Many, _) => one_or_many(plain),
        (Arity::One, Some((_, words))) => json!({"anyOf": [{"enum": words}, spellings(words)]}),
        _ if MAY_BE_OFF.iter().any(|it| it.name == setting.name) => {
            json!({"type": ["string", "number", "boolean"]})
        }
        _ => plain,
    }
}

fn one_or_many(one: Value) -> Value {
    json!({"anyOf": [one, {"type": "array", "items": one}]})
}

/// `words` in any letter case, as the parser takes them. In `header:NAME`, the name is any text.
fn spellings(words: &[&str]) -> Value {
    let either_case = |letter: char| match letter {
        '-' => "[-_ ]".to_owned(),
        _ => format!("[{letter}{}]", letter.to_ascii_uppercase()),
    };
    let spell = |word: &&str| match word.split_once(':') {
        Some((kind, _)) => String::from_iter(kind.chars().map(either_case)) + " *:.+",
        None => word.chars().map(either_case).collect(),
    };
    json!({"type": "string", "pattern": format!("^ *({}) *$", Vec::from_iter(words.iter().map(spell)).join("|"))})
}
