//! The settings of the agent as a whole.

super::setting::declare! { OF_AGENT:
    IFACE = "iface" Many "NAME" "An interface to protect, or a pattern such as 'eth*'; repeat it for more, which share the buckets";
    WAIT_FOR_IFACE = "wait_for_iface" Switch "" "Start without an absent interface, and protect it when it appears; a pattern implies this";
    MODE = "mode" One "MODE" "native, tc, generic, or auto for the first that works [default: auto]";
    ALLOW = "allow" Many "PREFIX" "Sources that always pass: prefixes, or a list in @FILE or @FILE#FIELD";
    DENY = "deny" Many "PREFIX" "Sources that are always dropped: prefixes, or @FILE";
    GEO = "geo" Many "FILE" "A MaxMind DB file, with which country:DE and asn:64500 stand for prefixes";
    MAX_KEYS = "max_keys" One "auto|N" "How many buckets are kept; auto starts with 262144, and grows when it must [default: auto]";
    REPLY_RATE = "reply_rate" One "RATE" "One cap on the replies to refused packets; beyond it they become drops [default: 1000/s]";
    METRICS = "metrics" One "ADDR:PORT" "Where to serve /metrics and /healthz, or off [default: 127.0.0.1:9747]";
    CONTROL = "control" One "PATH" "The socket for commands [default: /run/limiter/control.sock]";
    STATE_DIR = "state_dir" One "DIR" "Where bans, allowances and events are kept [default: /var/lib/limiter]";
    EVENTS = "events" One "SIZE" "The most disk that the event log takes, or off [default: 32MiB]";
    PIN = "pin" One "DIR" "A bpffs folder that keeps enforcement and buckets when the agent ends";
    REDIS = "redis" One "URL" "The Redis through which nodes share limits [env: LIMITER_REDIS]";
    REDIS_PREFIX = "redis_prefix" One "TEXT" "What the fleet's keys in Redis start with [default: limiter]";
}
