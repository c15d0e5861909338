//! Finding the rules that another node defines differently under the same name.

use crate::{
    datapath::Account,
    text::{Printable, quoted},
};

/// What a node publishes of a rule.
pub fn published(account: &Account) -> String {
    serde_json::json!([account.rule, hex::encode(account.digest), account.terms]).to_string()
}

/// A sentence for each of `own` that one of `published` contradicts.
pub fn disagreements(own: &[Account], published: &[String]) -> Vec<String> {
    let others: Vec<[String; 3]> =
        published.iter().filter_map(|json| serde_json::from_str(json).ok()).collect();
    let disagreement = |account: &Account| {
        let digest = hex::encode(account.digest);
        let rivals =
            others.iter().filter(|[rule, other, _]| *rule == account.rule && *other != digest);
        let [_, _, terms] = rivals.min()?;
        let there = Printable(terms);
        Some(format!(
            "the nodes disagree on rule {}, and count it separately: here {}; on another node {there}",
            quoted(&account.rule),
            account.terms
        ))
    };
    own.iter().filter_map(disagreement).collect()
}
