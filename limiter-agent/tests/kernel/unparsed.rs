//! What the parser gives up on is taken at its worst.

use std::time::Duration;

use limiter_agent::datapath::Outcome;

use crate::{START, limiter, packets::*};

type Cases = Vec<(&'static str, Vec<u8>)>;

const DOT1Q: u16 = 0x8100;
const EVERYONE: &str = "0.0.0.0/0,::/0";
const CLIENTS: &str = "192.0.2.1,2001:db8:1::1";
const SOMEONE_ELSE: &str = "203.0.113.1";

fn unread_ports() -> Cases {
    vec![
        ("a cut-off UDP header", udp(81, 0).cut(3).from(CLIENT)),
        ("a cut-off extension", udp(81, 0).behind_options(1, 64).cut(16).from(CLIENT_V6)),
        ("nine extension headers", udp(81, 0).behind_options(9, 8).from(CLIENT_V6)),
    ]
}

fn too_many_tags() -> Cases {
    vec![("seventeen tags", tagged(&[DOT1Q; 17], udp(81, 0).from(CLIENT)))]
}

fn broken_ip_headers() -> Cases {
    let starting_with = |byte, source| {
        let mut frame = udp(80, 32).from(source);
        frame[14] = byte;
        frame
    };
    // Behind a tag, since the kernel will not run a test on a bare IP header that is cut off.
    let cut_off = |source| tagged(&[DOT1Q], udp(80, 0).from(source)[..14 + 10].to_vec());
    vec![
        ("a header length of 16", starting_with(0x44, CLIENT)),
        ("IPv4 with version 5", starting_with(0x55, CLIENT)),
        ("IPv6 with version 4", starting_with(0x40, CLIENT_V6)),
        ("a cut-off IPv4 header", cut_off(CLIENT)),
        ("a cut-off IPv6 header", cut_off(CLIENT_V6)),
    ]
}

/// Checks how many of three copies pass, beside a rule of one an hour for port 80. They are not
/// padded, which would mend a header that is cut off.
#[track_caller]
fn check(cases: Cases, flags: &str, expected: usize) {
    let limiter = limiter(&format!("--port 80 --rate 1/hour {flags}"));
    for (hour, (description, frame)) in (1..).zip(cases) {
        let time = START + Duration::from_hours(hour);
        let passed = (0..3).filter(|_| limiter.judge(&frame, time).unwrap() == Outcome::Passed);
        assert_eq!(passed.count(), expected, "{description}, with {flags:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_packet_with_an_unread_port_is_still_judged_by_its_addresses() {
    let cases = [
        ("--from", CLIENTS, 1),
        ("--from", SOMEONE_ELSE, 3),
        ("--to", SOMEONE_ELSE, 3),
        ("--except", CLIENTS, 3),
        ("--allow", CLIENTS, 3),
        ("--deny", CLIENTS, 0),
        ("--deny", SOMEONE_ELSE, 1),
    ];
    for (flag, addresses, expected) in cases {
        check(unread_ports(), &format!("{flag} {addresses}"), expected);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unread_source_fits_every_rule_and_is_never_allowed() {
    let cases = [
        ("--from", SOMEONE_ELSE),
        ("--to", SOMEONE_ELSE),
        ("--except", "0.0.0.0/1,192.0.2.1,::/1"),
        ("--allow", EVERYONE),
    ];
    for (flag, addresses) in cases {
        check(too_many_tags(), &format!("{flag} {addresses}"), 1);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unread_source_is_dropped_if_anyone_is_denied() {
    for lists in [
        "--deny 203.0.113.1",
        "--deny 2001:db8:9::1",
        "--deny 10.0.0.1 --allow 0.0.0.0/1,192.0.2.1,::/1",
    ] {
        check([too_many_tags(), broken_ip_headers()].concat(), lists, 0);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_broken_ip_header_meets_no_rule() {
    check(broken_ip_headers(), "", 3);
    check(broken_ip_headers(), &format!("--allow {SOMEONE_ELSE}"), 3);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dry_run_drops_no_unread_source() {
    check(
        [too_many_tags(), broken_ip_headers()].concat(),
        &format!("--deny {EVERYONE} --dry-run"),
        3,
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_frame_that_is_not_ip_has_no_source_to_deny() {
    let arp = || ethernet(0x0806, &[0; 28]);
    let cases = vec![("ARP", arp()), ("ARP behind sixteen tags", tagged(&[DOT1Q; 16], arp()))];
    check(cases, &format!("--deny {EVERYONE}"), 3);
}
