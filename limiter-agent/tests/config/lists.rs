//! Published blocklists load as they are.

use std::{fmt::Write, net::Ipv4Addr};

use ipnet::IpNet;
use limiter_policy::{Config, Flags};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{Folder, assert_mentions};

const NETWORK: &str = "192.0.2.0/24";
const HOST: &str = "192.0.2.7";

/// `field` is empty, or starts with `#`.
fn denied_by(list: impl AsRef<[u8]>, field: &str) -> Result<String, String> {
    let folder = Folder::new();
    folder.write("list.txt", list);
    folder.check(format!("deny = '@list.txt{field}'"))
}

fn denied(list: impl AsRef<[u8]>) -> Result<String, String> {
    denied_by(list, "")
}

#[test]
fn comments_line_ends_and_host_bits_change_nothing() {
    let clean = "deny: everything from 192.0.2.0/24, 198.51.100.7 and 2001:db8::/32 is dropped, except ICMP that the host needs\n";
    for list in [
        "192.0.2.0/24\n198.51.100.7\n2001:db8::/32",
        "\u{feff}; DROP list\r\n192.0.2.0/24 ; SBL1\r\n\r\n  198.51.100.7\t# scanner\r\n2001:DB8::/32\r\n",
        "# old Macintosh\r192.0.2.0/24\r198.51.100.7\r2001:db8::/32\r",
        "192.0.2.99/255.255.255.0\n\u{feff}::ffff:198.51.100.7\n2001:db8::1/32\n",
    ] {
        assert_eq!(denied(list).unwrap(), clean, "{list:?}");
    }
}

#[test]
fn each_published_form_loads_as_its_clean_one() {
    for (list, field, clean) in [
        ("192.0.2.7\t10", "", HOST),
        ("192.0.2.7 # 4#3\n", "", HOST),
        ("192.0.2.7,Scanner seen on 80/tcp,2026-01-02 03:04", "", HOST),
        ("192.0.2.7 - - [02/Jan/2026] \"GET /\"", "", HOST),
        ("192.0.2.7;scanner", "", HOST),
        ("192.0.2.7;10", "", HOST),
        ("Bad hosts of the week\n=====\n192.0.2.7", "", HOST),
        ("[Blocklist]\n192.0.2.7", "", HOST),
        ("deny 192.0.2.7;\nallow all;", "", HOST),
        ("ip,name,gateway\n192.0.2.7,,192.0.2.200\n,,\n", "", HOST),
        ("192.0.2.7 - 15 attempts", "", HOST),
        ("192.0.2.7,29.12.2026", "", HOST),
        ("[\"192.0.2.7\"]", "", HOST),
        ("192.000.002.000\t192.000.002.255\t24", "", NETWORK),
        ("  deny\t192.0.2.7 ; deny ::1; # both", "", "192.0.2.7\n::1"),
        ("192.0.2.0-192.0.2.255", "", NETWORK),
        ("192.0.2.0 - 192.0.2.255 , 000 , a name", "", NETWORK),
        ("192.0.2.1- 192.0.2.3", "", "192.0.2.1\n192.0.2.2/31"),
        ("2001:db8::-2001:db8::ffff", "", "2001:db8::/112"),
        ("Start\tEnd\tNetblock\n192.0.2.0\t192.0.2.255\t24", "", NETWORK),
        ("192.0.2.0;192.0.2.255;ZZ", "", NETWORK),
        ("\"192.0.2.0\",\"192.0.2.255\",\"Korea, South\"", "", NETWORK),
        (
            "create bad hash:net family inet\nadd bad 192.0.2.0/24 timeout 300 comment \"a nomatch b\"",
            "",
            NETWORK,
        ),
        ("{\"cidr\":\"192.0.2.0/24\",\"id\":\"X1\"}\n{\"type\":\"metadata\"}\n", "#cidr", NETWORK),
        (
            r#"{"prefixes":[{"ip_prefix":"192.0.2.0\/24"},{"ip_prefix":null}]}"#,
            "#ip_prefix",
            NETWORK,
        ),
        (
            "\u{feff}[\n{\"web\": [\"192.0.2.7\", \"::1\"], \"api\": [\"::2\"]}]",
            "#web",
            "192.0.2.7\n::1",
        ),
        (
            "####\n# it's \"new\n\"seen\",\"dst_ip\"\r\n\"a, b\",\"192.0.2.7\"\r\n# END 1",
            "#dst_ip",
            HOST,
        ),
        ("# Feed\n# Seen,DstIP,Port\n2026,192.0.2.7,80\n", "#dstip", HOST),
        ("note;net\n\"two\nlines\";192.0.2.0-192.0.2.255\nnone;\n", "#net", NETWORK),
    ] {
        assert_eq!(denied_by(list, field), denied(clean), "{list:?}");
    }
}

#[test]
fn a_line_that_could_be_misread_is_named() {
    for entry in
        ["192.0.2", "010.0.0.1", "example.com", "192.0.2.0/", "192.0.2.1-9", "192.0.2.7:80"]
    {
        for before in ["# list\n::1\n", "# list\r\n\r"] {
            let error = denied(format!("{before}{entry}\n::2\n")).unwrap_err();
            assert_mentions(&error, &["list.txt:3", entry]);
        }
    }
    for (line, readings) in [
        ("192.0.2.0 24", ["address 192.0.2.0", "prefix 192.0.2.0/24"]),
        ("192.0.2.0 255.255.255.0", ["prefix 192.0.2.0/24", "range"]),
        ("192.0.2.0 netmask 255.255.255.0", ["alone", "wider"]),
        ("192.0.2.7 198.51.100.9", ["two addresses", "range"]),
        ("45.1.2.0,185.3.4.5", ["two addresses", "range"]),
        ("192.0.2.0 -> 192.0.2.255", ["alone", "wider"]),
        ("192.0.2.0 -255", ["range", "whole address"]),
        ("192.0.2.0\t256", ["address 192.0.2.0", "prefix 192.0.2.0/24"]),
        ("192.0.2.9,192.0.2.1", ["two addresses", "range"]),
        ("192.0.2.1 192.0.2.2 192.0.2.3", ["another entry", "note"]),
        ("192.0.2.0/24 198.51.100.0/24", ["another entry", "note"]),
        ("192.0.2.9-192.0.2.1", ["range", "backwards"]),
        ("0.0.0.0 ads.example", ["hosts file", "addresses"]),
        ("allow 192.0.2.7;", ["deny PREFIX", "exceptions"]),
        ("deny all;", ["deny all", "exceptions"]),
        ("add bad 192.0.2.7 comment \"x\" nomatch", ["nomatch", "mean"]),
        ("create bad hash:ip,port", ["hash:ip,port", "more than addresses"]),
    ] {
        let error = denied(format!("::1\n{line}\n")).expect_err(line);
        assert_mentions(&error, &[&["list.txt:2"], &readings[..]].concat());
    }
}

#[test]
fn a_doubtful_line_that_has_always_loaded_gets_a_warning() {
    for (list, clean, doubt) in [
        ("192.0.2.0;24", "192.0.2.0", "may mean the prefix 192.0.2.0/24"),
        ("192.0.2.0 ; 192.0.2.255", "192.0.2.0", "or the range"),
        ("192.0.2.0;255.255.255.0", "192.0.2.0", "the prefix 192.0.2.0/24"),
        ("45.1.2.3;185.3.4.255", "45.1.2.3", "two addresses"),
        ("192.0.2.0,24\n192.0.2.7,24", "192.0.2.0\n192.0.2.7", "may mean the prefix"),
        ("192.0.0.0/2", "192.0.0.0/2\n", "cut short"),
        ("2001:db8::/4\n", "2000::/4\n", "cut short"),
    ] {
        let (said, clean) = (denied(list).unwrap(), denied(clean).unwrap());
        assert_eq!(said.lines().next(), clean.lines().next());
        assert_mentions(&said, &["warning: ", "list.txt:1: ", doubt]);
    }
}

#[test]
fn a_warning_about_a_field_has_its_line() {
    for (list, doubt) in [
        ("[\n{\"a\":\n\"192.0.2.0/2\"}]", "list.txt:3: "),
        ("a,b\n::1,\"x\n::2,y\n::3,\"z\n", "list.txt:2: a quote"),
    ] {
        assert_mentions(&denied_by(list, "#a").unwrap(), &["warning", doubt]);
    }
}

#[test]
fn a_file_that_is_no_list_says_what_to_do() {
    let mistakes: [(&[u8], _, _); 13] = [
        (b"{\"cidr\":\"192.0.2.0/24\"}", "", "@FILE#FIELD"),
        (b"\"seen\",\"dst_ip\"\n\"2026-01-02\",\"192.0.2.7\"", "", "@FILE#FIELD"),
        (b"src_ip,dst_ip\n192.0.2.1,192.0.2.7", "", "@FILE#FIELD"),
        (b"# client,server\n10.0.0.5,10.0.200.9", "", "@FILE#FIELD"),
        (b"Bad Corp:192.0.2.0-192.0.2.255\n::1", "", "list.txt:1"),
        (b"\x1f\x8b\x08\0", "", "zcat"),
        (b"Too many requests\n", "", "list.txt:1"),
        (b"{\"net\":\"192.0.2.0/24\"}", "#cidr", "nothing in this JSON is named \"cidr\""),
        (b"{\"a\":\"::1\"}\n{\"a\":\"::2", "#a", "list.txt:2: this is not whole JSON"),
        (b"[\n{\"a\":\n7}]", "#a", "list.txt:3"),
        (b"a,b\n1,::1", "#c", "this row has \"a\" and \"b\""),
        (b"a,b\r\n1,::1\r\n# c\r\n2\r\n", "#b", "list.txt:4: this row ends before"),
        (b"a,b\n::1,\"x\n::2,y\n", "#a", "list.txt:2: a quote opens"),
    ];
    for (list, field, advice) in mistakes {
        assert_mentions(&denied_by(list, field).expect_err(advice), &[advice]);
    }
}

#[test]
fn a_file_whose_own_name_has_a_hash_wins() {
    let folder = Folder::new();
    folder.write("list", "a\n::1");
    folder.write("list#a", HOST);
    assert_eq!(folder.check("deny = '@list#a'"), denied(HOST));
}

fn load(list: &str, field: &str) -> Result<(Vec<IpNet>, Vec<String>), String> {
    let folder = Folder::new();
    let name = format!("@{}{field}", folder.write("list.txt", list).display());
    let config = Config::load(&Flags::from_words(["--deny", &name]).unwrap());
    config.map(|config| (config.policy.deny, config.warnings)).map_err(|error| error.to_string())
}

/// A form's field, what comes first, each entry with its `{net}`, `{first}` and `{last}`, and what comes last.
const FORMS: [[&str; 4]; 11] = [
    ["", "", "{net}\n", ""],
    ["", "; a list\n", "{net} ; SBL1\n", "; EOF"],
    ["", "", "{first}-{last}\n", ""],
    ["", "Start\tEnd\tAttacks\n", "{first}\t{last}\t24\n", ""],
    ["", "", "{first};{last};ZZ\n", ""],
    ["", "", "deny {net};\n", ""],
    ["", "create bad hash:net\n", "add bad {net} timeout 300\n", ""],
    ["#cidr", "", "{\"id\":\"::1\",\"cidr\":\"{net}\"}\n", ""],
    ["#cidr", "{\"all\": [\n", "{\"cidr\": [\"{net}\"]},\n", "{}]}"],
    ["#ip", "# a \"list\n\"note\",\"ip\"\n", "\"::1, \"\"x\"\"\",\"{net}\"\n", "# end"],
    ["#ip", "ip\tnote\n", "{first} - {last}\tx\n", ""],
];

fn prefix() -> impl Strategy<Value = IpNet> {
    let v4 = (1 << 24..224u32 << 24, 8..=32u8)
        .prop_map(|(bits, length)| IpNet::new(Ipv4Addr::from(bits).into(), length));
    let v6 = (any::<u64>(), any::<u64>(), 16..=128u8).prop_map(|(high, low, length)| {
        let bits = u128::from(high >> 4 | 1 << 61) << 64 | u128::from(low);
        IpNet::new(std::net::Ipv6Addr::from(bits).into(), length)
    });
    prop_oneof![v4, v6].prop_map(|prefix| prefix.unwrap().trunc())
}

fn written([_, head, entry, tail]: [&str; 4], prefixes: &[IpNet]) -> String {
    let mut list = head.to_owned();
    for net in prefixes {
        let line =
            entry.replace("{net}", &net.to_string()).replace("{first}", &net.network().to_string());
        write!(list, "{}", line.replace("{last}", &net.broadcast().to_string())).unwrap();
    }
    list + tail
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn every_form_gives_the_same_set(
        form in select(&FORMS), prefixes in vec(prefix(), 1..8), end in select(&["\n", "\r\n", "\r"]), mark: bool
    ) {
        let list = format!("{}{}", if mark { "\u{feff}" } else { "" }, written(form, &prefixes).replace('\n', end));
        prop_assert_eq!(load(&list, form[0]), Ok((prefixes, vec![])), "{}", list);
    }

    #[test]
    fn a_range_is_covered_exactly(one in prop_oneof![any::<u32>(), 0..3u32, u32::MAX - 2..], other: u32) {
        let (first, last) = (one.min(other), one.max(other));
        let (prefixes, _) = load(&format!("{}-{}", Ipv4Addr::from(first), Ipv4Addr::from(last)), "").unwrap();
        let mut next = u64::from(first);
        for prefix in prefixes {
            let IpNet::V4(prefix) = prefix else { panic!("{prefix}") };
            prop_assert_eq!(u64::from(prefix.network().to_bits()), next);
            next = u64::from(prefix.broadcast().to_bits()) + 1;
        }
        prop_assert_eq!(next, u64::from(last) + 1);
    }

    #[test]
    fn damage_to_one_line_is_named_or_leaves_the_other_lines_alone(
        form in select(&FORMS), prefixes in vec(prefix(), 3), at: prop::sample::Index,
        noise in select(&["", "\"", "#", ";", ",", " ", "-", "/", "9", "x", "é", "\0", "{", "\n"]),
    ) {
        let (whole, first) = (written(form, &prefixes), written([form[0], form[1], form[2], ""], &prefixes[..1]));
        let line = written(["", "", form[2], ""], &prefixes[1..2]);
        let at = first.len() + at.index(line.len() - 1);
        let list = format!("{}{noise}{}", &whole[..at], &whole[at + 1..]);
        match load(&list, form[0]) {
            Ok((found, _)) => prop_assert_eq!((found[0], found.last()), (prefixes[0], prefixes.last()), "{}", list),
            Err(error) => {
                let line = error.split("list.txt:").nth(1).and_then(|rest| rest.split(':').next()?.parse().ok());
                prop_assert!(line.is_some_and(|line: usize| line > first.lines().count()), "{}\n{}", error, list);
            }
        }
    }
}
