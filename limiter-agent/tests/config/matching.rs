//! `source_port`, `length`, `block`, ICMP, and paths in JSON, as `check` takes them.

use crate::{Folder, assert_mentions, check};

fn check_flags(flags: &str) -> Result<String, String> {
    check(&Vec::from_iter(flags.split(' ')))
}

#[test]
fn they_are_said_in_words() {
    for (flags, words) in [
        (
            "--port 27015 --proto udp --source-port ntp,0 --length 1300- --block",
            "no packet may go to port 27015 (UDP), from source ports 0 and 123, with a length of 1300-65535 bytes; each is dropped",
        ),
        (
            "--proto ICMP --key all --rate 100",
            "may send 100 packets a second, with a burst of 100, by ICMP;",
        ),
        ("--port 443 --unit connections --proto udp --rate 1", "to port 443 (QUIC)"),
        ("--port 443 --max-open 5", "to port 443 (TCP)"),
    ] {
        assert_mentions(&check_flags(flags).unwrap(), &[words]);
    }
}

#[test]
fn a_mistake_names_its_cause() {
    for (flags, cause) in [
        ("--port 80 --block --rate 1", "--rate: a rule with block refuses all"),
        ("--port 80 --proto icmp --block", "--port: ICMP has no ports"),
        ("--proto icmp --block --action reject", "never answered"),
        ("--proto icmp --rate 1 --unit connections", "only TCP and UDP have connections"),
        ("--port 80 --block --length 1500-1300", "backwards"),
        ("--port 80 --block --length 70000", "up to 65535"),
        ("--port 80 --block --length -", "up to 65535"),
        ("--port 80 --max-open 5 --source-port 53", "rule of its own"),
        ("--port 80 --rate 1 --unit connections --proto udp --challenge always", "only TCP"),
        ("--port 80 --rate 1 --unit connections --action truncate", "counts connections"),
        ("--deny country:DE", "country:DE needs geo"),
        ("--deny country:Germany", "two letters"),
        ("--deny 192.0.2.1 --geo /dev/null", "not a whole MaxMind DB file"),
        ("--port 80 --rate 1 --per-network 0", "from 1 to"),
        ("--port 80 --rate 1 --key all --per-network 4", "key = \"source\""),
    ] {
        assert_mentions(&check_flags(flags).expect_err(flags), &[cause]);
    }
}

#[test]
fn it_warns_of_a_rule_that_takes_the_hosts_own_replies() {
    for (flags, harmed) in [
        (
            "--port any --source-port 53,123,11211 --block",
            Some("blocks the replies to this host's own DNS and NTP"),
        ),
        (
            "--port 123 --source-port 123 --rate 1",
            Some("limits the replies to this host's own NTP"),
        ),
        ("--port any --length 1400- --block", Some("own DNS queries")),
        ("--port any --source-port 11211 --block", None),
        ("--port 27015 --source-port 53,123 --block", None),
        ("--port any --source-port 53 --block --except 192.0.2.53", None),
        ("--port any --source-port 53 --block --proto tcp", None),
        ("--proto icmp --block", None),
    ] {
        let said = check_flags(flags).unwrap();
        assert!(
            harmed.map_or(!said.contains("warning"), |harm| said.contains(harm)),
            "{flags}: {said}"
        );
    }
}

#[test]
fn a_path_picks_one_place_in_json_and_a_refusal_suggests_it() {
    let folder = Folder::new();
    let domains = r#""domains": {"actions": ["*.example.com"], "hooks": [{"at": "192.0.2.7"}, {"at": ["::1"]}]}"#;
    let actions = r#""actions": ["192.0.2.0/25", "2001:db8::/32"]"#;
    let deny = |field: &str| folder.check(format!("deny = '@meta.json#{field}'"));
    for members in [[domains, actions], [actions, domains]] {
        folder.write("meta.json", format!("{{{}}}", members.join(",")));
        assert_mentions(&deny(".actions").unwrap(), &["from 192.0.2.0/25 and 2001:db8::/32 is"]);
        assert_mentions(&deny(".domains.hooks.at").unwrap(), &["from 192.0.2.7 and ::1 is"]);
        assert_mentions(
            &deny("actions").unwrap_err(),
            &["*.example.com", "write @FILE#.actions\n"],
        );
        assert_mentions(
            &deny(".at").unwrap_err(),
            &["nothing at \".at\"", "@FILE#.domains.hooks.at"],
        );
        assert_mentions(&deny(".domains").unwrap_err(), &["something other than text"]);
    }
}
