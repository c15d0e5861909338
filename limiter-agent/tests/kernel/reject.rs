//! The replies of `action = "reject"`, read back by etherparse.

use std::time::Duration;

use etherparse::{
    Icmpv4Type, Icmpv6Type, NetHeaders, PacketHeaders, TcpHeader, TransportHeader, icmpv4, icmpv6,
};
use limiter_agent::datapath::{Options, Outcome, Simulator};
use limiter_common::counters::Verdict;
use limiter_policy::Mode;

use crate::{MAX_KEYS, START, limiter, packets::*, policy};

/// One bucket, which is already empty.
const REFUSING: &str = "--port 80 --rate 1/day --key all --action reject";

fn drained(limiter: Simulator) -> Simulator {
    assert_eq!(limiter.judge(&udp(80, 0).from(CLIENT), START).unwrap(), Outcome::Passed);
    limiter
}

fn in_each_mode() -> [Simulator; 3] {
    [Mode::Native, Mode::Generic, Mode::Tc].map(|mode| {
        drained(Simulator::in_mode(mode, policy(REFUSING), Options::new(MAX_KEYS)).unwrap())
    })
}

/// Checks the addresses, lengths and checksums, and returns the transport header and what follows it.
pub fn reply(limiter: &Simulator, request: &[u8]) -> (TransportHeader, Vec<u8>) {
    let mut frame = request.to_vec();
    assert_eq!(limiter.rewrite(&mut frame, START).unwrap(), Outcome::Rejected);
    let [asked, answer] =
        [request, &frame].map(|frame| PacketHeaders::from_ethernet_slice(frame).unwrap());
    assert_eq!((&frame[..6], &frame[6..12]), (&request[6..12], &request[..6]));
    assert_eq!(answer.link_exts, asked.link_exts);

    let (transport, data) = (answer.transport.clone().unwrap(), answer.payload.slice());
    let mut recomputed = transport.clone();
    match (asked.net.unwrap(), answer.net.unwrap()) {
        (NetHeaders::Ipv4(asked, _), NetHeaders::Ipv4(ip, _)) => {
            assert_eq!((ip.source, ip.destination), (asked.destination, asked.source));
            assert_eq!(ip.header_checksum, ip.calc_header_checksum());
            recomputed.update_checksum_ipv4(&ip, data).unwrap();
        }
        (NetHeaders::Ipv6(asked, _), NetHeaders::Ipv6(ip, _)) => {
            assert_eq!((ip.source, ip.destination), (asked.destination, asked.source));
            recomputed.update_checksum_ipv6(&ip, data).unwrap();
        }
        families => panic!("{families:?}"),
    }
    assert_eq!(transport, recomputed);
    assert_eq!(
        data.as_ptr_range().end,
        frame.as_ptr_range().end,
        "the frame is longer than its packet"
    );
    (transport, data.to_vec())
}

fn reset(limiter: &Simulator, request: &[u8]) -> TcpHeader {
    let (transport, data) = reply(limiter, request);
    let reset = transport.tcp().unwrap();
    assert!(reset.rst && !reset.syn && data.is_empty());
    assert_eq!((reset.source_port, reset.destination_port), (80, 40_000));
    reset
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reset_acknowledges_what_the_ip_header_says_was_sent() {
    let mut padded = syn(80).from(CLIENT);
    padded.resize(60, 0xff);
    let mut with_data = syn(80);
    with_data.bytes.resize(20 + 1001, 7);
    let cases = [
        (padded, 1001),
        (syn(80).from(CLIENT_V6), 1001),
        (syn(80).behind_options(2, 16).from(CLIENT_V6), 1001),
        (syn(80).in_v4(|header| header.options = [1; 8].into()), 1001),
        (tagged(&[0x88a8, 0x8100], syn(80).from(CLIENT)), 1001),
        (with_data.from(CLIENT), 2002),
        (tcp(80, |header| header.fin = true).from(CLIENT), 1001),
    ];
    for limiter in in_each_mode() {
        for (request, acknowledged) in &cases {
            let reset = reset(&limiter, request);
            assert_eq!((reset.ack, reset.sequence_number), (true, 0));
            assert_eq!(reset.acknowledgment_number, *acknowledged);
        }
        let request = tcp(80, |header| (header.ack, header.acknowledgment_number) = (true, 77));
        let reset = reset(&limiter, &request.from(CLIENT));
        assert_eq!((reset.ack, reset.sequence_number), (false, 77));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_icmp_error_quotes_only_the_headers() {
    for limiter in in_each_mode() {
        for size in [0, 1, 1200] {
            let request = udp(80, size).from(CLIENT);
            let (transport, quote) = reply(&limiter, &request);
            let unreachable =
                Icmpv4Type::DestinationUnreachable(icmpv4::DestUnreachableHeader::Port);
            assert_eq!(transport.icmpv4().unwrap().icmp_type, unreachable);
            assert_eq!(quote, request[14..][..28]);

            let request = tagged(&[0x8100], udp(80, size).from(CLIENT_V6));
            let (transport, quote) = reply(&limiter, &request);
            let unreachable = Icmpv6Type::DestinationUnreachable(icmpv6::DestUnreachableCode::Port);
            assert_eq!(transport.icmpv6().unwrap().icmp_type, unreachable);
            assert_eq!(quote, request[18..][..48]);
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_must_not_be_answered_is_dropped() {
    let with_byte = |at: usize, byte| {
        let mut frame = udp(80, 0).from(CLIENT);
        frame[at] = byte;
        frame
    };
    let cases = [
        ("a reset", tcp(80, |header| header.rst = true).from(CLIENT)),
        ("to a group of stations", with_byte(0, 0xff)),
        ("from a group of stations", with_byte(6, 0x01)),
        ("a broadcast", udp(80, 0).between(CLIENT, "255.255.255.255")),
        ("a multicast", udp(80, 0).between(CLIENT, "239.1.1.1")),
        ("an IPv6 multicast", syn(80).between(CLIENT_V6, "ff02::1")),
        ("from a multicast address", syn(80).from("224.0.0.1")),
        ("from no address", udp(80, 0).from("0.0.0.0")),
        ("from no IPv6 address", udp(80, 0).from("::")),
        ("a cut-off header", syn(80).cut(16).from(CLIENT)),
        ("a hidden port", udp(80, 0).behind_options(9, 8).from(CLIENT_V6)),
    ];
    for limiter in in_each_mode() {
        for (what, frame) in &cases {
            assert_eq!(limiter.judge(frame, START).unwrap(), Outcome::Dropped, "{what}");
        }
        assert_eq!(limiter.judge(&icmp(1, 3, 3).from(CLIENT), START).unwrap(), Outcome::Passed);
        let counts = &limiter.counters.stats().unwrap().rules[0];
        assert_eq!(
            [Verdict::Dropped, Verdict::Rejected].map(|verdict| counts.packets(verdict)),
            [11, 0]
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn replies_beyond_the_reply_rate_become_drops() {
    let mut limiter = drained(limiter(&format!("{REFUSING} --reply-rate 5/hour")));
    let rejected = |limiter: &Simulator, after| {
        let outcomes =
            (0..50).map(|_| limiter.judge(&syn(80).from(CLIENT), START + after).unwrap());
        outcomes.filter(|&outcome| outcome == Outcome::Rejected).count()
    };
    assert_eq!(rejected(&limiter, Duration::ZERO), 5);
    assert_eq!(rejected(&limiter, Duration::from_mins(12)), 1);
    let counts = &limiter.counters.stats().unwrap().rules[0];
    assert_eq!(
        [Verdict::Dropped, Verdict::Rejected].map(|verdict| counts.packets(verdict)),
        [94, 6]
    );

    limiter.reload(policy(&format!("{REFUSING} --reply-rate 20"))).unwrap();
    assert_eq!(rejected(&limiter, Duration::from_mins(12)), 20);
}
