//! Where buckets are kept: a [`table`] of keys that can grow by [`extensions`], with [`probation`] for the
//! keys that find it full, and [`budgets`] for what belongs to no key.

pub mod bucket;
pub mod budgets;
mod extensions;
mod probation;
pub mod table;

use limiter_common::{
    command::Target,
    rule::{Rule, Subject},
    state::Key,
};

use self::table::StoredBucket;
use crate::shared::policy::settings;

/// Whether the bucket of `key` is the rule's budget. Under `key = "all"`, that of QUIC is in the table.
#[inline(always)]
pub fn is_budget(rule: &Rule, key: &Key) -> bool {
    rule.subject == Subject::Everyone
        && (settings().quic_rules.is_empty() || !key.rule.is_for_quic())
}

/// `key` must be a local variable, as for [`table::find`].
#[inline(always)]
pub fn find(rule: &Rule, key: &Key) -> Option<StoredBucket> {
    if is_budget(rule, key) { budget(rule.budget) } else { table::find(key, rule.salt) }
}

#[inline(always)]
pub fn find_target(target: &Target, salt: u64) -> Option<StoredBucket> {
    match target.budget {
        Target::KEYED => table::find(&{ target.key }, salt),
        index => budget(index as u16),
    }
}

#[inline(always)]
fn budget(index: u16) -> Option<StoredBucket> {
    budgets::get(index).map(|bucket| StoredBucket { bucket, is_on_probation: false })
}
