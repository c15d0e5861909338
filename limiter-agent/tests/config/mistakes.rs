//! An error shows the file, the line and the cause.

use crate::{Folder, RULE, assert_mentions, check};

#[test]
fn a_mistake_in_a_rule_is_shown_where_it_is() {
    let mistakes = [
        ("brust = 5", "did you mean burst?"),
        ("ipv6-prefix = 48", "did you mean ipv6_prefix?"),
        ("max_keys = 5", "move it to the top"),
        ("burst = [1, 2]", "one value"),
        ("burst = 1.5", "not a whole number of packets"),
        ("burst = 5\nalgorithm = \"fixed-window\"", "takes no burst"),
        ("unit = \"conections\"", "did you mean connections?"),
        ("proto = \"udp\"\nunit = \"requests\"", "only TCP has requests"),
        ("penalty = 10", "not a duration"),
        ("from = []", "would match nothing"),
        ("from = \"10.0.0.0/33\"", "from 0 to 32"),
        ("except = \"partnre\"\n[groups]\npartner = []", "did you mean \"partner\"?"),
        ("key = \"group\"", "needs [groups]"),
        ("new_key_rate = \"1MB/s\"", "cannot be a size"),
        ("to = \"@missing.txt\"", "missing.txt: No such file"),
        ("penalty = 10min", "not TOML"),
        ("port = 80", "duplicate key"),
        ("prefer = 'regulars'", "a bucket that sources share"),
        ("prefer = 'regulars'\nkey = 'all'\nburst = 1", "a burst of at least 2"),
        ("prefer = '10.0.0.1'\nkey = 'all'\npenalty = '1s'", "would refuse the preferred too"),
        ("regular_after = '1h'", "needs prefer"),
        ("max_open = 0", "from 1 to 1024"),
        ("max_open = 1025", "from 1 to 1024"),
        ("max_open = 5\ncluster = true", "cannot be shared through Redis"),
        ("max_open = 5\nkey = 'header:X-Real-IP'", "has no HTTP header"),
        ("max_open = 5\nunit = 'requests'", "a rule of its own"),
        ("max_open = 5\npenalty = '1s'", "would cut the open connections"),
        ("max_open = 5\nproto = 'udp'", "only the connections of TCP"),
        ("path = '/login'", "needs unit = \"requests\""),
        ("action = 'respond'", "needs unit = \"requests\""),
        ("http_status = 503\nunit = 'requests'", "needs action = \"respond\""),
        ("path = 'login'\nunit = 'requests'", "must start with /"),
        ("path = '/a/*/b'\nunit = 'requests'", "only its end"),
        ("path = '/login?next=1'\nunit = 'requests'", "is not compared"),
        ("path = []\nunit = 'requests'", "would match nothing"),
        ("method = 'POST /login'\nunit = 'requests'", "is not a method"),
        ("method = 'PRI'\nunit = 'requests'", "starts HTTP/2"),
        ("key = 'header:X-Real-IP'\nunit = 'requests'", "name the proxies"),
        ("key = 'header:X Real IP'\nunit = 'requests'", "not the name of a header"),
        ("key = 'header'\nunit = 'requests'", "header:NAME"),
        ("http_status = 204\nunit = 'requests'\naction = 'respond'", "cannot have a body"),
        (
            &format!("http_body = '{}'\nunit = 'requests'\naction = 'respond'", "é".repeat(501)),
            "1002 bytes",
        ),
    ];
    let folder = Folder::new();
    for (lines, cause) in mistakes {
        let error = folder.check(format!("{RULE}{lines}\n")).expect_err(lines);
        assert_mentions(&error, &["limiter.toml:5: ", cause]);
    }
}

#[test]
fn a_mistake_in_the_files_shape_is_named() {
    let mistakes = [
        ("".to_owned(), ":1: the file has no settings"),
        ("\nport = 80".into(), ":2: port is a rule's setting"),
        ("[[rules]]".into(), "did you mean rule?"),
        ("\n[[rule]]\nport = 80".into(), ":2: rate: a rule needs a rate"),
        ("[[rule]]\nport = 80\nmax_open = 5\nburst = 9".into(), ":4: burst: this needs a rate"),
        ("[[rule]]\nport = 80\nmax_open = 5\nunit = 'bytes'".into(), ":4: unit: this needs a rate"),
        (RULE.repeat(2), ":6: name: another rule is named \"api\""),
        (
            "[[rule]]\nport = 1\nrate = \"1MB/s\"\nalgorithm = \"fixed-window\"".into(),
            "cannot count bytes",
        ),
        ("[groups]\n\"10.0.0.1\" = []".into(), "would not be read as a name"),
    ];
    for (file, message) in mistakes {
        assert_mentions(&Folder::new().check(&file).expect_err(&file), &[message]);
    }
}

#[test]
fn rule_flags_do_not_mix_with_a_file() {
    assert_mentions(
        &check(&["--config", "x", "--rate", "1"]).unwrap_err(),
        &["--rate", "in the file"],
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let (folder, rule) = (Folder::new(), "[[rule]]\nport = 1\nrate = 1\n");
    assert!(folder.check(rule.repeat(64)).is_ok());
    assert_mentions(&folder.check(rule.repeat(65)).unwrap_err(), &[":193:", "64 rules"]);
    assert_mentions(&check(&["--config", "/dev/zero"]).unwrap_err(), &["32 MiB"]);
    assert_mentions(&check(&["--deny", "@/dev/zero"]).unwrap_err(), &["128 MiB"]);

    folder.write("list", "::1\n".repeat(40_000));
    let config = format!("deny = [{}]\n[groups]\nbig = \"@list\"", "\"big\",".repeat(100));
    assert_mentions(&folder.check(config).unwrap_err(), &["4000000 prefixes"]);
}

#[test]
fn a_capital_m_is_refused_wherever_a_duration_stands() {
    for setting in [
        "rate = '10/1M'",
        "rate = '10/M'",
        "rate = 1\npenalty = '1M'",
        "rate = 1\npenalty = '1h 2 M'",
    ] {
        let error = Folder::new().check(format!("[[rule]]\nport = 1\n{setting}")).unwrap_err();
        assert_mentions(&error, &["minute", "month"]);
    }
}

#[test]
fn a_million_rules_are_refused_in_little_memory() {
    let folder = Folder::new();
    let path = folder.write("limiter.toml", "[[rule]]\nport=1\nrate=1\n".repeat(1_200_000));
    let mut command = std::process::Command::new("prlimit");
    command.args(["--data=600000000", env!("CARGO_BIN_EXE_limiter-agent"), "check", "--config"]);
    let output = command.arg(path).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["limit of 64 rules"]);
}

/// The lines of `limiter.toml` that an error names.
fn blamed(config: &str) -> Vec<usize> {
    let error = Folder::new().check(config).expect_err(config);
    let number = |line: &str| line.split_once("limiter.toml:")?.1.split(':').next()?.parse().ok();
    error.lines().filter_map(number).collect()
}

#[test]
fn one_run_reports_every_mistake_and_invents_none() {
    let config = "\
        mode = 'fast'  # wrong
        max_keys = 0  # wrong
        deny = [
          '10.0.0.300',  # wrong
          '10.0.0.1',
          '@absent.txt',  # wrong
        ]
        geo = 'absent.mmdb'  # wrong
        allow = 'country:DE'
        [groups]
        partners = 'nonsense'  # wrong
        [[rule]]
        name = 'a'
        port = 99999  # wrong
        rate = 'fast'  # wrong
        burst = 'many'  # wrong
        from = 'partners'
        penalty = 10  # wrong
        acton = 'drop'  # wrong
        [[rule]]
        name = 'a'  # wrong
        port = 80
        rate = '10/min'
        unit = 'requets'  # wrong
        path = '/login'
        action = 'respond'
        [[rule]]
        port = 80
        rate = '20MB/sek'  # wrong
        burst = '1MB'
        [[rule]]
        prot = 'icmp'  # wrong
        rte = 5  # wrong
        [[rule]]
        port = 80
        rate = 1
        path = '/login'  # wrong
        regular_after = '1h'  # wrong
        cluster = true  # wrong";
    let wrong = config.lines().zip(1..).filter(|(line, _)| line.ends_with("wrong"));
    assert_eq!(blamed(config), Vec::from_iter(wrong.map(|(_, number)| number)));
    assert_eq!(blamed("[[rule]]\nname = 'lacks a port and a rate'"), [1, 1]);
    assert_eq!(blamed("[[rule]]\nport = 80\nrate = 10/s\npenalty = 1min\nkey = 'x'\n"), [3, 4, 5]);
    assert_eq!(blamed("deny = ['::1',\n[[rule]]\nport = 80\nrate = 1\n").len(), 1);
    assert_eq!(
        blamed(&format!("deny = [{}]", String::from_iter((0..9999).map(|it| format!("'x{it}',")))))
            .len(),
        50
    );
}
