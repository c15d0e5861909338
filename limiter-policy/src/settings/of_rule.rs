//! The settings of a rule.
//!
//! A setting is declared once, here:
//!
//! ```text
//! CONSTANT = "name" Arity "PLACEHOLDER" "Help" default "text"
//!     => field: Type = method(parser);
//! ```
//!
//! The first line makes the name in a file, the flag and its help. `default` is optional. The second
//! line makes a field of `Rule`, and fills it with that method of `Section`: `value` for a setting
//! with a default, `one` for an `Option`, `many` for a `Vec`, or `switch`.
//!
//! Settings that constrain each other, as `rate`, `burst` and `unit` do, have no second line.
//! `Rule::parse` reads them together, into the fields that `rule/fields.rs` names.

/// Calls `$define` with `$extra` and then the settings. It makes the constants here, and `Rule` elsewhere.
macro_rules! rule_settings {
    ($define:path, $($extra:tt)*) => {
        $define! {
            $($extra)*
            NAME = "name" One "NAME" "Labels the rule in metrics and logs [default: default]";
            PORT = "port" Many "PORTS" "Destination ports, before any NAT: 8080, 80,443,8000-8099, or any";
            RATE = "rate" One "RATE" "The limit: 10, 0.5, 600/min, 10/20min, 20MB/s, 100Mbit/s";
            BURST = "burst" One "N" "How many pass at once [default: the amount in the rate]";
            BLOCK = "block" Switch "" "Refuse all that the rule matches; it then takes no rate";
            MAX_OPEN = "max_open" One "N" "The most TCP connections that a key may hold at once, up to 1024; with it, the rate is optional";
            PROTO = "proto" One "PROTO" "tcp, udp, both, or icmp" default "both";
            SOURCE_PORT = "source_port" Many "PORTS" "Only these source ports";
            LENGTH = "length" Many "BYTES" "Only IP packets of these lengths, such as 1300-65535";
            UNIT = "unit" One "UNIT" "packets, bytes, connections (of TCP and QUIC) or requests [default: packets]";
            ALGORITHM = "algorithm" One "NAME" "token-bucket, leaky-bucket or fixed-window" default "token-bucket";
            KEY = "key" One "KEY" "Who shares a bucket: source, destination, all, group or header:NAME" default "source";
            IPV4_PREFIX = "ipv4_prefix" One "BITS" "How much of an IPv4 address is the key" default "32"
                => ipv4_prefix: u8 = value(|text| values::prefix_length(text, 32));
            IPV6_PREFIX = "ipv6_prefix" One "BITS" "How much of an IPv6 address is the key" default "64"
                => ipv6_prefix: u8 = value(|text| values::prefix_length(text, 128));
            PER_NETWORK = "per_network" One "N|off" "All sources in an IPv4 /24 or IPv6 /48 together get this many times the limit" default "256";
            TO = "to" Many "PREFIX" "Only these destinations";
            FROM = "from" Many "PREFIX" "Only these sources";
            EXCEPT = "except" Many "PREFIX" "Not these sources";
            PREFER = "prefer" Many "WHO" "Who is served first from a shared bucket: regulars, or these sources";
            REGULAR_AFTER = "regular_after" One "DURATION" "How long a source must have been around to be a regular" default "10min";
            ACTION = "action" One "ACTION" "drop, reject with a TCP reset or an ICMP error, respond in HTTP, or truncate in DNS" default "drop";
            METHOD = "method" Many "METHODS" "Count only requests with these methods";
            PATH = "path" Many "PATHS" "Count only requests for these paths; a final * makes one a prefix";
            HTTP_STATUS = "http_status" One "CODE" "The status with which to respond" default "429";
            HTTP_BODY = "http_body" One "TEXT" "The body with which to respond [default: the status in words]";
            PENALTY = "penalty" One "DURATION" "Keep refusing a key for this long once it goes over"
                => penalty: Option<Duration> = one(values::duration);
            NEW_KEY_RATE = "new_key_rate" One "RATE" "One cap on all packets from sources that are not tracked yet";
            CHALLENGE = "challenge" One "always|RATE" "Make TCP clients prove their address with a SYN cookie: always, or above this rate of SYNs" default "off";
            DRY_RUN = "dry_run" Switch "" "Count and report, but refuse nothing"
                => dry_run: bool = switch();
            CLUSTER = "cluster" Switch "" "Share the limit with every node that uses the same Redis";
            ON_REDIS_FAILURE = "on_redis_failure" One "local|pass|refuse" "What a cluster rule does without Redis" default "local";
        }
    };
}
pub(crate) use rule_settings;

rule_settings!(super::setting::declare, OF_RULE:);
