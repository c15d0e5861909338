//! What the HTTP program needs of a policy.

use bytemuck::Zeroable;
use limiter_common::{
    http::{HeaderName, Pattern, Patterns, Response},
    rule::{RuleSet, Slot},
};
use limiter_policy::{Action, Policy, Requests, Rule};

use super::sets::rules_where;

/// How many connections the program remembers the last request of.
pub const FLOWS: u32 = 65_536;

fn headers(policy: &Policy) -> Vec<&str> {
    let mut names: Vec<_> = policy.rules.iter().filter_map(Rule::header).collect();
    names.sort_unstable();
    names.dedup();
    names
}

pub fn place_of_header(policy: &Policy, rule: &Rule) -> u8 {
    headers(policy).iter().position(|&name| Some(name) == rule.header()).unwrap_or_default() as u8
}

pub fn patterns(policy: &Policy) -> Patterns {
    let with = |test: fn(&Requests) -> bool| {
        rules_where(policy, |rule| rule.requests.as_ref().is_some_and(test))
    };
    let mut patterns = Patterns {
        any_method: with(|requests| requests.methods.is_empty()),
        any_path: with(|requests| requests.paths.is_empty()),
        by_header: with(|requests| requests.header.is_some()),
        ..Patterns::zeroed()
    };
    for (place, name) in patterns.headers.iter_mut().zip(headers(policy)) {
        *place = HeaderName::of(name);
    }
    for (position, rule) in policy.rules.iter().enumerate() {
        let (Some(requests), rule) = (&rule.requests, RuleSet::only(position)) else { continue };
        let methods = requests.methods.iter().map(|name| Pattern::method(name, rule));
        for pattern in methods.chain(requests.paths.iter().map(|path| Pattern::path(path, rule))) {
            patterns.list[patterns.count as usize] = pattern;
            patterns.count += 1;
        }
    }
    patterns
}

/// By slot.
pub fn responses(policy: &Policy) -> impl Iterator<Item = (u32, Response)> {
    policy.rules.iter().enumerate().filter_map(|(position, rule)| {
        let requests = rule.requests.as_ref().filter(|_| rule.action == Action::Respond)?;
        let response = Response::new(requests.head().as_bytes(), requests.body.as_bytes());
        Some((Slot::of_position(position).index() as u32, response))
    })
}
