//! The fields of a [`Rule`]: one for each setting that stands alone, and those that settings combine into.

use std::time::Duration;

use ipnet::IpNet;

use super::{
    challenge::Challenge,
    choices::{Action, KeyBy, OnRedisFailure},
    lengths::Lengths,
    limit::{Limit, Unit},
    per_network::PerNetwork,
    ports::Ports,
    prefer::Prefer,
    protocols::Protocols,
    requests::Requests,
};
use crate::{
    error::ConfigError,
    prefixes::Addresses,
    settings::of_rule::{self, rule_settings},
    source::section::Section,
    values,
};

macro_rules! declare_rule {
    (
        combined {$($(#[$doc:meta])* $combined:ident: $combined_type:ty,)+}
        $(
            $constant:ident = $name:literal $arity:ident $placeholder:literal $help:literal
            $(default $default:literal)?
            $(=> $field:ident: $type:ty = $method:ident($($parser:expr)?))?;
        )+
    ) => {
        /// One validated rule.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Rule {
            $($(#[$doc])* pub $combined: $combined_type,)+
            $($(#[doc = $help] pub $field: $type,)?)+
        }

        /// The fields of a [`Rule`] that are read by hand.
        pub struct Combined {
            $(pub $combined: $combined_type,)+
        }

        impl Combined {
            /// Reads the settings that have a field of their own.
            pub fn into_rule(self, section: &Section) -> Result<Rule, ConfigError> {
                Ok(Rule {
                    $($combined: self.$combined,)+
                    $($($field: section.$method(of_rule::$constant $(, $parser)?)?,)?)+
                })
            }
        }
    };
}

rule_settings! { declare_rule,
    combined {
        name: String,
        ports: Ports,
        protocols: Protocols,
        /// `None` is any.
        source_ports: Option<Ports>,
        lengths: Option<Lengths>,
        /// `None` is every address.
        to: Option<Vec<IpNet>>,
        from: Option<Addresses>,
        except: Addresses,
        prefer: Option<Prefer>,
        key: KeyBy,
        /// A rule has a `limit`, a `max_open`, or both. Or else it has `block`, and refuses all of that unit.
        block: Option<Unit>,
        limit: Option<Limit>,
        per_network: Option<PerNetwork>,
        max_open: Option<u32>,
        /// For a rule that counts requests.
        requests: Option<Requests>,
        action: Action,
        new_keys: Option<Limit>,
        challenge: Option<Challenge>,
        /// What the rule does while Redis is out of reach, if the fleet shares its buckets.
        shared: Option<OnRedisFailure>,
    }
}
