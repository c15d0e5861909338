//! The replies of `action = "truncate"`.

use etherparse::TransportHeader;
use limiter_agent::datapath::{Options, Outcome, Simulator};
use limiter_policy::Mode;

use crate::{MAX_KEYS, START, packets::*, policy, reject::reply};

const QUESTION: &[u8] = b"\x07example\x04test\0\0\x01\0\x01";
/// With the DO bit, and five bytes of options.
const OPT: &[u8] = b"\0\0\x29\x10\0\0\0\x80\0\0\x05\0\x0c\0\x01\0";

fn drained(mode: Mode, flags: &str) -> Simulator {
    let policy = policy(&format!("--port 53 --rate 1/day --key all --action truncate {flags}"));
    let limiter = Simulator::in_mode(mode, policy, Options::new(MAX_KEYS)).unwrap();
    assert_eq!(limiter.judge(&udp(53, 0).from(CLIENT), START).unwrap(), Outcome::Passed);
    limiter
}

/// `counts` are those of the four sections.
fn message(flags: u16, counts: [u16; 4], body: &[&[u8]]) -> Vec<u8> {
    let header = [0xbeef, flags].into_iter().chain(counts).flat_map(u16::to_be_bytes);
    header.chain(body.concat()).collect()
}

fn datagram(message: &[u8]) -> Payload {
    let mut datagram = udp(53, message.len());
    datagram.bytes[8..].copy_from_slice(message);
    datagram
}

/// A name of `length` bytes, in labels of `label`, and a type and a class.
fn long_question(length: usize, label: usize) -> Vec<u8> {
    let mut name = vec![b'a'; length - 1];
    name.chunks_mut(label + 1).for_each(|label| label[0] = label.len() as u8 - 1);
    [&name[..], b"\0\0\x01\0\x01"].concat()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_query_gets_its_question_back_with_the_truncated_bit() {
    const OUR_OPT: &[u8] = b"\0\0\x29\x04\xd0\0\0\x80\0\0\0";
    let padded = [&OPT[..9], &[3, 0], &[0; 768]].concat();
    let mut questions = vec![QUESTION.to_vec(), b"\0\0\x02\0\x01".to_vec(), long_question(255, 1)];
    questions.extend((252..=255).map(|length| long_question(length, 63)));
    for mode in [Mode::Native, Mode::Generic, Mode::Tc] {
        let limiter = drained(mode, "");
        for (question, source) in questions.iter().flat_map(|it| [(it, CLIENT), (it, CLIENT_V6)]) {
            for (query, expected) in [
                (
                    message(0x0120, [1, 0, 0, 0], &[question]),
                    message(0x8380, [1, 0, 0, 0], &[question]),
                ),
                (
                    message(0x0010, [1, 0, 0, 1], &[question, OPT]),
                    message(0x8610, [1, 0, 0, 1], &[question, OUR_OPT]),
                ),
                (
                    message(0x0100, [1, 0, 0, 1], &[question, &padded]),
                    message(0x8380, [1, 0, 0, 1], &[question, OUR_OPT]),
                ),
            ] {
                let (TransportHeader::Udp(header), data) =
                    reply(&limiter, &datagram(&query).from(source))
                else {
                    panic!("it is not UDP")
                };
                assert_eq!((header.source_port, &data), (53, &expected));
                assert!(data.len() <= query.len());
            }
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_response_or_a_malformed_query_is_dropped() {
    let limiter = drained(Mode::Native, "");
    let query = |body: &[&[u8]]| message(0x0100, [1, 0, 0, 0], body);
    let with_edns = message(0x0100, [1, 0, 0, 1], &[QUESTION, OPT]);
    let mut messages = vec![
        message(0x8100, [1, 0, 0, 0], &[QUESTION]),
        message(0x2800, [1, 0, 0, 0], &[QUESTION]),
        message(0x0100, [0, 0, 0, 0], &[]),
        message(0x0100, [2, 0, 0, 0], &[QUESTION, QUESTION]),
        message(0x0100, [1, 1, 0, 0], &[QUESTION]),
        message(0x0100, [1, 0, 0, 1], &[QUESTION, QUESTION]),
        query(&[QUESTION, b"\0"]),
        query(&[b"\xc0\x0c\0\x01\0\x01"]),
        query(&[&long_question(256, 63)]),
        query(&[&long_question(66, 64)]),
    ];
    messages.extend((0..with_edns.len()).map(|length| with_edns[..length].to_vec()));
    let mut frames: Vec<_> =
        messages.iter().map(|message| datagram(message).from(CLIENT)).collect();
    let good = || datagram(&query(&[QUESTION]));
    let mut lying = good();
    lying.bytes[5] += 1;
    frames.extend([
        lying.from(CLIENT),
        good().from("224.0.0.1"),
        good().v4_fragment(0, true),
        syn(53).from(CLIENT),
    ]);
    for (number, frame) in frames.iter().enumerate() {
        // What a whole query leaves behind must not complete a part of one.
        reply(&limiter, &datagram(&with_edns).from(CLIENT));
        assert_eq!(limiter.judge(frame, START).unwrap(), Outcome::Dropped, "{number}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn replies_obey_the_reply_rate() {
    let limiter = drained(Mode::Native, "--reply-rate 3/hour");
    let query = datagram(&message(0x0100, [1, 0, 0, 0], &[QUESTION])).from(CLIENT);
    let outcomes: Vec<_> = (0..5).map(|_| limiter.judge(&query, START).unwrap()).collect();
    assert_eq!(outcomes, [&[Outcome::Rejected; 3][..], &[Outcome::Dropped; 2]].concat());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_that_has_a_server_cookie_gets_it_back() {
    let cookie = |length: u8| [vec![0, 10, 0, length], Vec::from_iter(1..=length)].concat();
    let opt = |start: &[u8], options: &[u8]| [start, &[0, options.len() as u8], options].concat();
    for mode in [Mode::Native, Mode::Generic, Mode::Tc] {
        let limiter = drained(mode, "");
        for (length, is_echoed) in [(8, false), (16, true), (24, true), (40, true)] {
            let options = [&OPT[11..], &cookie(length)].concat();
            let query = message(0x0100, [1, 0, 0, 1], &[QUESTION, &opt(&OPT[..9], &options)]);
            let echo = if is_echoed { cookie(length) } else { Vec::new() };
            let expected = message(
                0x8380,
                [1, 0, 0, 1],
                &[QUESTION, &opt(b"\0\0\x29\x04\xd0\0\0\x80\0", &echo)],
            );
            assert_eq!(reply(&limiter, &datagram(&query).from(CLIENT)).1, expected, "{length}");
        }
    }
}
