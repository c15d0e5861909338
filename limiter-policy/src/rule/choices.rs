//! The settings of a rule that take one of a few words.

use strum::{Display, EnumString, VariantNames};

/// Who shares a bucket.
#[derive(Clone, Debug, Display, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum KeyBy {
    Source,
    Destination,
    All,
    Group,
    #[strum(to_string = "header:NAME")]
    Header,
}

/// What becomes of a refused packet.
#[derive(Clone, Debug, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Drop,
    Reject,
    Respond,
    Truncate,
}

#[derive(Clone, Copy, Debug, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum OnRedisFailure {
    Local,
    Pass,
    Refuse,
}
