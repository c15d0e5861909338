//! Ordinary ways to write a thing mean the same as the clean one.

use crate::{Folder, RULE, assert_mentions, check};

#[test]
fn a_rule_is_said_in_words() {
    let said = Folder::new().check(format!("{RULE}unit = \"connections\"\nburst = 3")).unwrap();
    assert_eq!(
        said,
        "rule \"api\": each source (IPv4 /32, IPv6 /64) may send 10 connections a minute, \
         with a burst of 3, to port 8080 (TCP and QUIC); the excess is dropped; \
         a whole IPv6 /48 gets 256 times the limit of one source\n"
    );
}

#[test]
fn values_may_be_spelled_in_the_usual_ways() {
    let same = [
        ("port = 8080\nrate = \"10/s\"", "port = \"8080\"\nrate = 10"),
        ("port = 8080\nrate = \"10/s\"", "port = [8080]\nrate = 1e1"),
        ("port = 8080\nrate = \"10/min\"", "port = ' 8080 '\nrate = \"10 / Min\""),
        ("port = \"80,443-444\"\nrate = 1000", "port = [444, \"80, 443\", 80]\nrate = 1_000"),
        ("port = 1\nrate = 1\nproto = \"tcp\"", "port = 1\nrate = 1\nproto = \"TCP\""),
        (
            "port = 1\nrate = 1\nfrom = [\"10.0.0.0/8\"]",
            "port = 1\nrate = 1\nfrom = \"10.1.2.3/8\"",
        ),
        ("port = 1\nmax_open = 50", "port = 1\nmax_open = ' 50'\nunit = 'connections'"),
        ("port = 1\nrate = 1\ndry_run = true", "port = 1\nrate = 1\ndry_run = \"yes\""),
        ("port = 1\nrate = 1\nipv4_prefix = 24", "port = 1\nrate = 1\nipv4_prefix = \"/24\""),
        ("port = 1\nrate = \"1MB/s\"", "port = 1\nrate = 1000000\nunit = \"Bytes\""),
        (
            "port = 1\nrate = 1\nalgorithm = \"fixed-window\"",
            "port = 1\nrate = 1\nalgorithm = \"Fixed_Window\"",
        ),
    ];
    let folder = Folder::new();
    for (clean, typed) in same {
        let [clean, typed] =
            [clean, typed].map(|rule| folder.check(format!("[[rule]]\n{rule}")).unwrap());
        assert_eq!(clean, typed);
    }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let folder = Folder::new();
    let utf16: Vec<u8> =
        format!("\u{feff}{RULE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        format!("\u{feff}{RULE}").into_bytes(),
        RULE.replace('\n', "\r\n").into_bytes(),
        RULE.replace("[[rule]]", "[rule]").trim().into(),
        [b"# caf\xe9\n", RULE.as_bytes()].concat(),
        utf16,
    ];
    for file in saved {
        assert_eq!(folder.check(file).unwrap(), folder.check(RULE).unwrap());
    }
}

#[test]
fn flags_and_the_file_mean_the_same() {
    let flags = check(&["--name", "api", "--port", "8080", "--rate", "10/min", "--except", "::1"]);
    assert_eq!(flags.unwrap(), Folder::new().check(format!("{RULE}except = \"::1\"")).unwrap());
}

#[test]
fn the_agents_flags_override_the_file_and_dry_run_covers_everything() {
    let folder = Folder::new();
    let path = folder.write("limiter.toml", format!("deny = \"10.0.0.1\"\n{RULE}"));
    let said =
        check(&["--config", path.to_str().unwrap(), "--deny", "10.0.0.2", "--dry-run"]).unwrap();
    assert_mentions(&said, &["from 10.0.0.2 is counted but not dropped", "not refused (dry run)"]);
}

#[test]
fn rules_without_names_are_named_after_their_ports() {
    let rule = "[[rule]]\nport = 53\nrate = 1\n";
    assert_mentions(
        &Folder::new().check(rule.repeat(2)).unwrap(),
        &["\"port-53\"", "\"port-53-2\""],
    );
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let name = "a\u{1b}[2J\n\"b";
    let flags = ["--name", name, "--port", "1", "--rate", "1"];
    assert_mentions(&check(&flags).unwrap(), &["a\\u{1b}[2J\\n\"b"]);
    let json: serde_json::Value =
        serde_json::from_str(&check(&[&flags[..], &["--json"]].concat()).unwrap()).unwrap();
    assert_eq!(json["rules"][0]["name"], name);
}

#[test]
fn a_name_in_any_script_is_shown_as_it_is() {
    let name = "हिन्दी e\u{308} 👩\u{200d}🔬";
    assert_mentions(&check(&["--name", name, "--port", "1", "--rate", "1"]).unwrap(), &[name]);
}

#[test]
fn risky_rules_get_their_warnings() {
    let warnings = |flags: &str| {
        let said = check(&flags.split(' ').collect::<Vec<_>>()).unwrap();
        said.lines().filter(|line| line.starts_with("warning")).collect::<String>()
    };
    assert_mentions(&warnings("--port any --rate 1 --proto udp"), &["ephemeral"]);
    assert_mentions(&warnings("--port 9 --rate 1 --penalty 1min"), &["forged"]);
    assert_mentions(&warnings("--port 9 --rate 1kB/s --burst 100"), &["never pass"]);
    assert_eq!(warnings("--port any --rate 1 --unit connections"), "");
}

#[test]
fn a_rule_that_another_makes_useless_gets_a_warning_with_the_cure() {
    const GENERAL: &str = "name = 'all', port = 80, unit = 'connections', rate = '20/s'";
    const OFFICE: &str =
        "name = 'office', port = 80, unit = 'connections', rate = '500/s', from = '100.64.9.0/24'";
    let warnings = |first: &str, second: &str| {
        let said = Folder::new().check(format!("rule = [{{ {first} }}, {{ {second} }}]")).unwrap();
        said.lines().filter(|line| line.contains("does nothing")).collect::<Vec<_>>().join("\n")
    };
    for (first, second) in [(GENERAL, OFFICE), (OFFICE, GENERAL)] {
        let cure = r#"give rule "all" `except = ["100.64.9.0/24"]`"#;
        assert_mentions(&warnings(first, second), &[r#"rule "office" does nothing"#, cure]);
    }
    let twin = warnings(GENERAL, &GENERAL.replace("'all'", "'twin'"));
    assert!(twin.lines().count() == 1 && twin.contains(r#""twin" does nothing"#), "{twin}");
    assert_mentions(
        &warnings(&GENERAL.replace("port = 80", "port = '80,443'"), OFFICE),
        &["in another rule"],
    );
    assert_eq!(warnings(&format!("{GENERAL}, burst = 1000"), OFFICE), "", "it bounds the burst");
    let cap = warnings("port = '80,443', max_open = 5", "port = 443, max_open = 50");
    assert_mentions(&cap, &["take port 443 out of"]);
    for (first, second) in [
        (format!("{GENERAL}, except = '100.64.0.0/16'"), OFFICE.to_owned()),
        (format!("{GENERAL}, dry_run = true"), OFFICE.into()),
        (GENERAL.into(), OFFICE.replace("500/s", "5/s")),
        (GENERAL.into(), OFFICE.replace("port = 80", "port = '80,443'")),
        (GENERAL.into(), format!("{OFFICE}, key = 'all'")),
        (GENERAL.into(), format!("{OFFICE}, max_open = 9")),
        (format!("{OFFICE}, penalty = '1h'"), GENERAL.into()),
        (GENERAL.into(), "port = 80, unit = 'connections', rate = '100/min'".into()),
    ] {
        assert_eq!(warnings(&first, &second), "", "{first}; {second}");
    }
}

#[test]
fn the_event_log_takes_a_size_or_off() {
    let with = |size| check(&["--port", "1", "--rate", "1", "--events", size]);
    assert!(
        ["off", "OFF", "64kB", "1.5 GiB", "1000000"].into_iter().all(|size| with(size).is_ok())
    );
    assert_mentions(&with("32").unwrap_err(), &["at least 64kB"]);
    assert_mentions(&with("32Mb").unwrap_err(), &["bits or bytes"]);
}
