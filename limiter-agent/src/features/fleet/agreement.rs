//! Finding the rules that another node defines differently under the same name.

use limiter_policy::{
    Rule,
    text::{Printable, quoted},
};

use crate::datapath::SharedRule;

/// What a node publishes of a rule.
pub fn published(rule: &SharedRule) -> String {
    serde_json::json!([rule.name, hex::encode(rule.digest), rule.terms]).to_string()
}

/// A sentence for each of this node's rules that one of `published` contradicts.
pub fn disagreements(shared: &[SharedRule], rules: &[Rule], published: &[String]) -> Vec<String> {
    let others: Vec<[String; 3]> =
        published.iter().filter_map(|json| serde_json::from_str(json).ok()).collect();
    let disagreement = |(name, digest, terms): (&String, String, &str)| {
        let rivals = others.iter().filter(|[rule, other, _]| rule == name && *other != digest);
        let there = Printable(&rivals.min()?[2]);
        Some(format!(
            "the nodes disagree on rule {}, and count it separately: here {terms}; on another node {there}",
            quoted(name),
        ))
    };
    let shared = shared.iter().map(|own| (&own.name, hex::encode(own.digest), &*own.terms));
    let unshared = rules.iter().filter(|rule| rule.shared.is_none());
    let unshared = unshared.map(|rule| (&rule.name, String::new(), "it lacks cluster = true"));
    shared.chain(unshared).filter_map(disagreement).collect()
}
