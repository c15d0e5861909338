//! Which SYNs get a cookie, and which ACKs bring one back.

use std::time::Duration;

use etherparse::{TcpHeader, TcpOptionElement::*, TransportHeader};
use limiter_agent::datapath::{Options, Outcome, Simulator};
use limiter_common::counters::Verdict;
use limiter_policy::Mode;

use crate::{MAX_KEYS, START, limiter, packets::*, policy, reject::reply};

const ALWAYS: &str = "--port 80 --unit connections --rate 100/hour --challenge always";

fn cookie(limiter: &Simulator, syn: &[u8]) -> TcpHeader {
    let (TransportHeader::Tcp(header), data) = reply(limiter, syn) else { panic!("it is not TCP") };
    assert!(header.syn && header.ack && header.window_size == 0 && data.is_empty(), "{header:?}");
    header
}

/// The ACK that a client would send, after `change`.
fn answer(cookie: &TcpHeader, change: impl FnOnce(&mut TcpHeader)) -> Payload {
    tcp(80, |header| {
        (header.ack, header.sequence_number) = (true, cookie.acknowledgment_number);
        header.acknowledgment_number = cookie.sequence_number.wrapping_add(1);
        change(header);
    })
}

/// Whether the rule judged the frame, as it does only a handshake.
fn is_charged(limiter: &Simulator, frame: &[u8], seconds: u64) -> bool {
    !limiter.explain(frame, START + Duration::from_secs(seconds)).unwrap().rulings.is_empty()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cookie_offers_only_what_its_syn_did_and_is_no_longer() {
    let all = [
        MaximumSegmentSize(1460),
        SelectiveAcknowledgementPermitted,
        Timestamp(1, 0),
        WindowScale(9),
    ];
    for mode in [Mode::Native, Mode::Generic, Mode::Tc] {
        let flags = format!("{ALWAYS} --reply-rate 1/day");
        let limiter = Simulator::in_mode(mode, policy(&flags), Options::new(MAX_KEYS)).unwrap();
        for (chosen, source) in (0..16).flat_map(|bits| [(bits, CLIENT), (bits, CLIENT_V6)]) {
            let options: Vec<_> =
                (0..4).filter(|bit| chosen >> bit & 1 == 1).map(|bit| all[bit].clone()).collect();
            let syn = tcp(80, |header| {
                header.syn = true;
                header.set_options(&options).unwrap();
            });
            let cookie = cookie(&limiter, &syn.clone().from(source));
            assert!(cookie.header_len() <= syn.bytes.len(), "{options:?}");
            assert_eq!(cookie.acknowledgment_number, 1001);
            let bit = |option| match option {
                MaximumSegmentSize(_) => 1,
                SelectiveAcknowledgementPermitted => 2,
                WindowScale(7) => 8,
                Noop => 0,
                other => panic!("it offers {other:?}"),
            };
            assert_eq!(cookie.options_iterator().flatten().map(bit).sum::<u32>(), chosen & !4);
        }
        let stats = limiter.counters.stats().unwrap();
        assert_eq!((stats.rules[0].packets(Verdict::Challenged), stats.keys), (32, 0));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cookie_that_is_guessed_expired_or_from_elsewhere_opens_nothing() {
    let limiter = limiter(&ALWAYS.replace("80", "80,81"));
    for (source, neighbour) in [(CLIENT, "192.0.2.2"), (CLIENT_V6, "2001:db8:1::2")] {
        let cookie = cookie(&limiter, &syn(80).from(source));
        let changed = |change: &dyn Fn(&mut TcpHeader)| answer(&cookie, change).from(source);
        let guess = |bit: u32| {
            changed(&|ack| {
                ack.acknowledgment_number = (cookie.sequence_number ^ 1 << bit).wrapping_add(1)
            })
        };
        let mut wrong: Vec<_> = (0..32).map(guess).collect();
        wrong.extend([
            answer(&cookie, |_| {}).from(neighbour),
            answer(&cookie, |_| {}).between(source, neighbour),
            changed(&|ack| ack.source_port += 1),
            changed(&|ack| ack.destination_port += 1),
            changed(&|ack| ack.sequence_number += 1),
            changed(&|ack| ack.rst = true),
        ]);
        assert_eq!(wrong.iter().position(|frame| is_charged(&limiter, frame, 0)), None);

        // Other SYNs keep coming, so that it is the cookie that has expired.
        let right = changed(&|_| {});
        for seconds in [138, 207, 276, 345] {
            limiter.judge(&syn(80).from(neighbour), START + Duration::from_secs(seconds)).unwrap();
            assert!(!is_charged(&limiter, &right, seconds), "after {seconds} s");
        }
        assert!(is_charged(&limiter, &right, 68));
    }
    assert_eq!(limiter.counters.stats().unwrap().rules[0].handshakes, Some(2));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_agent_has_its_own_secret() {
    let [first, second] = [(); 2].map(|()| {
        let limiter = limiter(ALWAYS);
        [CLIENT, CLIENT_V6].map(|source| cookie(&limiter, &syn(80).from(source)).sequence_number)
    });
    assert_ne!(first, second);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_syn_that_cannot_be_answered_is_dropped_and_charges_nobody() {
    let limiter = limiter(ALWAYS);
    let unanswerable = [
        tcp(80, |header| (header.syn, header.rst) = (true, true)).from(CLIENT),
        tcp(80, |header| (header.syn, header.fin) = (true, true)).from(CLIENT),
        syn(80).from("224.0.0.1"),
        syn(80).cut(8).v4_fragment(0, true),
        syn(80).behind_options(9, 8).from(CLIENT_V6),
        tagged(&[0x8100; 17], syn(80).from(CLIENT)),
    ];
    for (number, frame) in unanswerable.iter().enumerate() {
        assert_eq!(limiter.judge(frame, START).unwrap(), Outcome::Dropped, "{number}");
    }
    let stats = limiter.counters.stats().unwrap();
    assert_eq!((stats.rules[0].packets(Verdict::Dropped), stats.keys), (6, 0));
    cookie(&limiter, &syn(80).behind_options(2, 8).from(CLIENT_V6));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn data_brings_a_cookie_back_only_after_a_syn_with_data() {
    for syn_has_data in [false, true] {
        let (limiter, mut opening) = (limiter(ALWAYS), syn(80));
        opening.bytes.extend(syn_has_data.then_some([7; 100]).iter().flatten());
        let mut ack = answer(&cookie(&limiter, &opening.from(CLIENT)), |_| {});
        ack.bytes.extend([7; 100]);
        assert_eq!(is_charged(&limiter, &ack.from(CLIENT), 0), syn_has_data);
    }
}
