//! Every key. Each is also a flag, with `-` for `_`.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Arity {
    /// True or false; a flag that takes no value.
    Switch,
    One,
    /// A list, a repeated flag, or values with commas between them.
    Many,
}

#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub arity: Arity,
    /// Stands for the value in `--help`.
    pub placeholder: &'static str,
    pub help: &'static str,
}

impl Key {
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }
}

macro_rules! keys {
    ($table:ident: $($constant:ident = $name:literal $arity:ident $placeholder:literal $help:literal;)+) => {
        $(pub const $constant: &Key =
            &Key { name: $name, arity: Arity::$arity, placeholder: $placeholder, help: $help };)+
        pub const $table: &[&Key] = &[$($constant),+];
    };
}

keys! { OF_RULE:
    NAME = "name" One "NAME" "Labels the rule in metrics and logs [default: default]";
    PORT = "port" Many "PORTS" "Destination ports, before any NAT: 8080, 80,443,8000-8099, or any";
    RATE = "rate" One "RATE" "The limit: 10, 0.5, 600/min, 10/20min, 20MB/s, 100Mbit/s";
    BURST = "burst" One "N" "How many pass at once [default: the amount in the rate]";
    MAX_OPEN = "max_open" One "N" "The most TCP connections that a key may hold at once, up to 1024; with it, the rate is optional";
    PROTO = "proto" One "PROTO" "tcp, udp or both [default: both]";
    UNIT = "unit" One "UNIT" "packets, bytes, connections or requests [default: packets]";
    ALGORITHM = "algorithm" One "NAME" "token-bucket, leaky-bucket or fixed-window [default: token-bucket]";
    KEY = "key" One "KEY" "Who shares a bucket: source, destination, all, group or header:NAME [default: source]";
    IPV4_PREFIX = "ipv4_prefix" One "BITS" "How much of an IPv4 address is the key [default: 32]";
    IPV6_PREFIX = "ipv6_prefix" One "BITS" "How much of an IPv6 address is the key [default: 64]";
    TO = "to" Many "PREFIX" "Only these destinations";
    FROM = "from" Many "PREFIX" "Only these sources";
    EXCEPT = "except" Many "PREFIX" "Not these sources";
    ACTION = "action" One "ACTION" "drop, reject with a TCP reset or an ICMP error, respond in HTTP, or truncate in DNS [default: drop]";
    METHOD = "method" Many "METHODS" "Count only requests with these methods";
    PATH = "path" Many "PATHS" "Count only requests for these paths; a final * makes one a prefix";
    HTTP_STATUS = "http_status" One "CODE" "The status with which to respond [default: 429]";
    HTTP_BODY = "http_body" One "TEXT" "The body with which to respond [default: the status in words]";
    PENALTY = "penalty" One "DURATION" "Keep refusing a key for this long once it goes over";
    NEW_KEY_RATE = "new_key_rate" One "RATE" "One cap on packets whose key has no bucket yet";
    CHALLENGE = "challenge" One "always|RATE" "Answer SYNs with a cookie: all, or those over a rate [default: off]";
    DRY_RUN = "dry_run" Switch "" "Count and report, but refuse nothing";
    CLUSTER = "cluster" Switch "" "Share the limit with every node that uses the same Redis";
    ON_REDIS_FAILURE = "on_redis_failure" One "local|pass|refuse" "What a cluster rule does without Redis [default: local]";
}

keys! { OF_AGENT:
    IFACE = "iface" Many "NAME" "An interface to protect, or a pattern such as 'eth*'; repeat it for more, which share the buckets";
    WAIT_FOR_IFACE = "wait_for_iface" Switch "" "Start without an absent interface, and protect it when it appears; a pattern implies this";
    MODE = "mode" One "MODE" "native, tc, generic, or auto for the first that works [default: auto]";
    ALLOW = "allow" Many "PREFIX" "Sources that always pass: prefixes, or a list in @FILE or @FILE#FIELD";
    DENY = "deny" Many "PREFIX" "Sources that are always dropped: prefixes, or @FILE";
    MAX_KEYS = "max_keys" One "N" "How many buckets are kept [default: 262144]";
    REPLY_RATE = "reply_rate" One "RATE" "One cap on the replies to refused packets; beyond it they become drops [default: 1000/s]";
    METRICS = "metrics" One "ADDR:PORT" "Where to serve /metrics and /healthz, or off [default: 127.0.0.1:9747]";
    CONTROL = "control" One "PATH" "The socket for commands [default: /run/limiter/control.sock]";
    STATE_DIR = "state_dir" One "DIR" "Where bans, allowances and events are kept [default: /var/lib/limiter]";
    EVENTS = "events" One "SIZE" "The most disk that the event log takes, or off [default: 32MiB]";
    PIN = "pin" One "DIR" "A bpffs folder that keeps enforcement and buckets when the agent ends";
    REDIS = "redis" One "URL" "The Redis through which nodes share limits [env: LIMITER_REDIS]";
    REDIS_PREFIX = "redis_prefix" One "TEXT" "What the fleet's keys in Redis start with [default: limiter]";
}
