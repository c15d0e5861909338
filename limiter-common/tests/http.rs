//! The request scanner, on what servers accept and on noise.

use std::net::IpAddr;

use bytemuck::Zeroable;
use limiter_common::{
    http::{HeaderName, Identity, MAX_HEADERS, Pattern, Scanner, WINDOW},
    rule::RuleSet,
    state::Family,
};
use proptest::{collection::vec, prelude::*, sample::select};

fn headers() -> [HeaderName; MAX_HEADERS] {
    std::array::from_fn(|at| {
        ["x-id", "forwarded", "cloudfront-viewer-address"]
            .get(at)
            .map_or(HeaderName::EMPTY, |name| HeaderName::of(name))
    })
}

/// In a scanner that has been used, as the kernel's has.
fn scan(bytes: &[u8]) -> Box<Scanner> {
    let (mut scanner, headers) = (Box::new(Scanner::zeroed()), headers());
    for bytes in [b"GET /api/login/x/y/../z HTTP/1.1\r\nX-Id: 1.1.1.1\r\nX-", bytes] {
        scanner.begin(true);
        bytes.iter().take(WINDOW as usize).all(|&byte| scanner.feed(byte, &headers));
    }
    scanner
}

fn meets(rule: &str, target: &str) -> bool {
    let scanner = scan(format!("GET {target} HTTP/1.1\r\n\r\n").as_bytes());
    assert!(scanner.is_request(), "{target}");
    Pattern::path(rule, RuleSet::NONE).matches(&scanner)
}

fn identity(value: &str) -> Identity {
    scan(format!("GET / HTTP/1.1\r\nX-Id: {value}\r\n\r\n").as_bytes()).fields.identities[0]
}

#[test]
fn a_path_matches_every_spelling_of_itself_and_no_other_path() {
    let long = format!("/{}/../login", "a".repeat(600));
    let same = [
        "/login",
        "/login?next=1",
        "/login#a",
        "/%6cogin",
        "/%4COGIN",
        "//login",
        "/login/",
        "/./login",
        "/a/../login",
        "/../login",
        "/a/b/../../login/.",
        "/a/%2e%2E/login",
        "/a%2f..%2flogin",
        "\\login",
        "/login;a=b",
        "http://host/login",
        "HTTP://me@host:80//login?a",
        "http:/login",
        "login",
        &long,
    ];
    let other = [
        "/",
        "/login-help",
        "/logi",
        "/a/login",
        "/login/a",
        "/login/..",
        "/login/../a",
        "/?/login",
        "/login%3f",
        "/%256cogin",
        "/.../login",
        "/.login",
        "http://login",
        "http://host/a/login",
        "*",
    ];
    same.iter().for_each(|target| assert!(meets("/login", target), "{target}"));
    other.iter().for_each(|target| assert!(!meets("/login", target), "{target}"));
    assert!(meets("/", "http://host") && meets("/", "/?a") && !meets("/", "/a"));
    assert!(meets("/café", "/caf%C3%A9") && meets("/a%2Cb/", "/a,b"));
}

#[test]
fn a_prefix_matches_what_starts_with_it() {
    for target in ["/api/", "/api/a/b", "//API/a", "/a/../api/a", "/api/../a", "/api/a/.."] {
        assert!(meets("/api/*", target), "{target}");
    }
    for target in ["/api", "/apis/a", "/a/api/", "/"] {
        assert!(!meets("/api/*", target), "{target}");
    }
    assert!(meets("/api*", "/apis") && meets("/api*", "/api") && meets("/*", "/"));
}

#[test]
fn a_path_that_servers_read_differently_matches_every_rule() {
    for target in
        ["/api/a\\b/../login", "/api/a%2fb/../login", "/api//../login", "/api/..;/../login"]
    {
        assert!(meets("/api/login", target), "{target}");
    }
    let cut_off = scan(b"GET /a/a/a/a");
    assert!(cut_off.is_request() && Pattern::path("/login", RuleSet::NONE).matches(&cut_off));
    assert!(!Pattern::path("/login", RuleSet::NONE).matches(&scan(b"GET /search?q=aaaa")));
}

#[test]
fn requests_are_told_from_bodies_and_other_protocols() {
    for request in [
        "GET / HTTP/1.0\n\n",
        "\r\n\r\npost  /a\tHTTP/1.1\r\n",
        "GET /a\r\n",
        "OPTIONS * HTTP/1.1\r\n",
        "CONNECT host:443 HTTP/1.1\r\n",
        "M-SEARCH /a HTTP/1.1",
        "POST /a HT",
        "PUT http://host/a",
        &format!("PROPFIND /{}", "a".repeat(5000)),
    ] {
        assert!(scan(request.as_bytes()).is_request(), "{request:?}");
    }
    for other in [
        "PRI * HTTP/2.0\r\n",
        "\x16\x03\x01",
        "{\"a\": 1}",
        "user=a&b=c",
        "see /usr/bin",
        "see /usr/bin\n",
        "THE QUICK BROWN",
        "SELECT 1/2",
        "ERROR /var/log/x",
        "GET a/b",
        "GET /a and so on",
        "HTTP/1.1 200 OK\r\n",
        "GET ",
        "\r\n",
    ] {
        assert!(!scan(other.as_bytes()).is_request(), "{other:?}");
    }
}

#[test]
fn a_value_that_is_cut_off_or_past_the_window_is_missing() {
    assert_eq!(
        scan(b"GET / HTTP/1.1\r\nX-Id: a\r\nX-Id: 1.2.3.4").fields.identities[0],
        Identity::MISSING
    );
    assert_eq!(identity(&format!("{}, b", "a".repeat(WINDOW as usize))), Identity::MISSING);
    assert_eq!(identity(""), Identity::MISSING);
    assert_ne!(identity("Key"), identity("key"));
    for text in
        ["1.2.3", "1.2.3.4.5", "1.2.3.256", "deadbeef", "1::2::3", "1:2:3:4:5:6:7", "1.2.3.4x"]
    {
        assert_eq!(identity(text).family, Family::TEXT, "{text}");
    }
}

fn client_in(header: &str) -> Identity {
    let identities =
        scan(format!("GET / HTTP/1.1\r\n{header}\r\n\r\n").as_bytes()).fields.identities;
    identities.into_iter().find(|&it| it != Identity::MISSING).expect(header)
}

#[test]
fn a_client_has_one_key_however_a_proxy_spells_its_address() {
    let v4 = [
        "Forwarded: for=192.0.2.1",
        r#"Forwarded: for="192.0.2.1:50001""#,
        r#"Forwarded: For="192.0.2.1:_port";proto=https;by=203.0.113.9"#,
        r#"Forwarded: by=203.0.113.9; host="a,for=b;c"; for="[::ffff:192.0.2.1]:2""#,
        r#"Forwarded: for=198.51.100.7;proto=http, for="\1\92.0.2.1", "#,
        "Forwarded: for=198.51.100.7\r\nForwarded: for=192.0.2.1",
        "Forwarded: 192.0.2.1",
        r#"X-Id: "192.0.2.1:7""#,
        "X-Id: 198.51.100.7, 192.0.2.1:7,",
        "CloudFront-Viewer-Address: 192.0.2.1:46532",
    ];
    let v6 = [
        r#"Forwarded: for="[2001:DB8::1]""#,
        r#"Forwarded: proto=https;for="[2001:db8:0:0:0:0:0:1]:4711""#,
        "Forwarded: for=2001:db8::1",
        "X-Id: 2001:db8::1%eth0",
        "X-Id: 2001:db8:0:0:0:0:0:1:46532",
        "CloudFront-Viewer-Address: 2001:db8::1:443",
    ];
    for (address, headers) in [("192.0.2.1", &v4[..]), ("2001:db8::1", &v6)] {
        for header in headers {
            assert_eq!(client_in(header), identity(address), "{header}");
        }
    }
    assert_eq!(client_in(r#"Forwarded: for="_a:1""#), client_in("Forwarded: for=_a;proto=http"));
}

#[test]
fn a_client_cannot_pass_its_own_text_off_as_the_proxys() {
    for header in [
        r#"Forwarded: for=1.1.1.1;a=", for=192.0.2.1"#,
        "Forwarded: for=192.0.2.1;host=a;for=1.1.1.1",
    ] {
        assert_eq!(client_in(header), Identity::MALFORMED, "{header}");
    }
}

/// Redis and pinned buckets hold these.
#[test]
fn the_digest_of_a_value_never_changes() {
    assert_eq!(
        identity("sk-live-1234").address.0,
        [15_085_428_095_254_598_228, 14_462_099_345_409_981_964]
    );
}

/// The plain way to resolve a path.
fn resolved(segments: &[&str]) -> String {
    let mut kept = Vec::new();
    for &segment in segments {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    format!("/{}", kept.join("/"))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn an_address_is_read_as_the_standard_library_reads_it(
        groups in vec(select(vec![0, 0, 0, 1, 0xabc, 0xffff]), 8), v4: Option<[u8; 4]>, port: Option<u16>
    ) {
        let address = v4.map_or(IpAddr::from(<[u16; 8]>::try_from(groups).unwrap()), IpAddr::from);
        let text = port.map_or(address.to_string(), |port| std::net::SocketAddr::new(address, port).to_string());
        let canonical = address.to_canonical();
        prop_assert_eq!(identity(&text), Identity::new(canonical.into(), Family::of(canonical)));
    }

    #[test]
    fn dot_segments_resolve_as_in_a_plain_model(
        target in vec(select(vec!["a", "b", "a.", "...", ".", ".."]), 0..8), rule in vec(select(vec!["a", "b"]), 0..3)
    ) {
        let rule = resolved(&rule);
        prop_assert_eq!(meets(&rule, &format!("/{}", target.join("/"))), resolved(&target) == rule);
    }

    #[test]
    fn a_proxy_header_changes_nothing_of_the_request_behind_it(
        extras in vec(any::<u8>(), 0..600), version in 1..=2, is_request: bool
    ) {
        let length = (extras.len() as u16).to_be_bytes();
        let header = match version {
            1 => b"PROXY TCP6 ::1 ::2 1024 80\r\n".to_vec(),
            _ => [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11"[..], &length, &extras].concat(),
        };
        let rest = if is_request { "GET /a HTTP/1.1\r\nX-Id: 7\r\n\r\n" } else { "\x16\x03\x01" };
        prop_assert!(!scan(&header).is_request());
        let scanner = scan(&[&header, rest.as_bytes()].concat());
        prop_assert_eq!(scanner.is_request(), is_request);
        if is_request {
            prop_assert!(Pattern::path("/a", RuleSet::NONE).matches(&scanner));
            prop_assert_eq!(scanner.fields.identities[0], identity("7"));
        }
    }

    #[test]
    fn a_head_gives_the_same_key_wherever_it_is_cut(
        others in vec("[a-zA-Z-]{5,9}: [ -~]{0,40}", 0..4), value in "[!-+--~]{1,60}", at: prop::sample::Index
    ) {
        let others: String = others.iter().map(|field| format!("{field}\r\n")).collect();
        let (line, fields) = ("GET / HTTP/1.1", format!("\r\n{others}X-Id: {value}\r\n{others}\r\n"));
        let (first, second) = fields.split_at(at.index(fields.len()));
        let mut before = scan(format!("{line}{first}").as_bytes());
        prop_assert!(before.is_request() && before.awaits_fields());
        let mut after = scan(b"POST /other HTTP/1.1\r\nX-Id: 1");
        after.resume(before.method, &before.fields);
        prop_assert!(!second.bytes().all(|byte| after.feed(byte, &headers())), "the head must end");
        prop_assert_eq!(after.fields.identities[0], identity(&value));
    }

    #[test]
    fn noise_never_panics_and_leaves_nothing_behind(
        pieces in vec(select(vec![
            &b"GET "[..], b" HTTP/1.1\r\n", b"X-Id:", b"\r\n", b"/", b"..", b"%", b"2f", b":", b"::", b".", b"ffff",
            b"9", b"[", b"]", b",", b";", b"?", b" ", b"\\", b"\xff", b"\0",
        ]), 0..60), repeats in 1..200usize
    ) {
        let mut scanner = scan(&[b"GET /", &pieces.concat().repeat(repeats)[..]].concat());
        scanner.begin(false);
        b"GET /a/b HTTP/1.1".iter().all(|&byte| scanner.feed(byte, &[HeaderName::EMPTY; MAX_HEADERS]));
        let matches = |rule| Pattern::path(rule, RuleSet::NONE).matches(&scanner);
        prop_assert!(matches("/a/b") && !matches("/a") && !matches("/b*"));
    }
}
