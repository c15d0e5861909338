//! What a client writes in a body, which its proxy passes on, must never be charged to someone else.

use limiter_agent::datapath::Simulator;

use crate::{START, limiter, packets::*};

const FORGED: &str = "GET /login HTTP/1.1\r\nX-Forwarded-For: 203.0.113.9\r\n\r\n";
const OWN: &str = "GET /login HTTP/1.1\r\nX-Forwarded-For: 203.0.113.1\r\n\r\n";

/// One connection of the proxy.
struct Hop {
    limiter: Simulator,
    next: u32,
}

impl Hop {
    fn new() -> Self {
        let flags = format!(
            "--port 80 --unit requests --path /login --key header:X-Forwarded-For --from {CLIENT} --rate 1000000"
        );
        // So that the sequence numbers wrap.
        Self { limiter: limiter(&flags), next: u32::MAX - 100 }
    }

    /// Returns whether the segment was charged as a request.
    fn send(&mut self, text: &str) -> bool {
        let mut segment =
            tcp(80, |header| (header.ack, header.sequence_number) = (true, self.next));
        segment.bytes.extend(text.as_bytes());
        self.next = self.next.wrapping_add(text.len() as u32);
        !self.limiter.explain(&segment.from(CLIENT), START).unwrap().rulings.is_empty()
    }

    fn answer(&self, text: &str) {
        let mut segment = ack(40_000).sent_from(80);
        segment.bytes.extend(text.as_bytes());
        self.limiter.judge(&segment.between(SERVER, CLIENT), START).unwrap();
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_body_is_never_a_request_and_the_next_request_always_is_however_they_are_cut() {
    let (length, padding) = (2 * FORGED.len(), "p".repeat(150));
    let requests = [
        format!(
            "POST /other HTTP/1.1\r\nContent-Length: {length}\r\nCookie: {padding}\r\n\r\n|{FORGED}|{FORGED}"
        ),
        format!(
            "POST /other HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n|{FORGED}\r\n5\r\n0\r\n\r\n\r\n{length:X};a=b\r\n|{FORGED}|{FORGED}\r\n0\r\nA: b\r\n\r\n",
            FORGED.len()
        ),
    ];
    let (mut hop, mut random) = (Hop::new(), fastrand::Rng::with_seed(1));
    for turn in 0..400 {
        // The request line stays whole. Each forgery starts a segment.
        let (line, rest) = requests[turn % 2].split_at("POST /other HTTP/1.1".len());
        let mut pieces = vec![line];
        for mut part in rest.split('|') {
            while !part.is_empty() {
                let most = if random.bool() { part.len() } else { random.usize(1..=part.len()) };
                pieces.push(part.split_at(most).0);
                part = &part[most..];
            }
        }
        for piece in &pieces {
            assert!(!hop.send(piece), "{piece:?} in {pieces:?}");
            if random.u8(..4) == 0 {
                hop.next = hop.next.wrapping_sub(piece.len() as u32);
                assert!(!hop.send(piece), "{piece:?} again, in {pieces:?}");
            }
        }
        assert!(hop.send(OWN), "after {pieces:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connection_stops_counting_only_when_the_server_agrees_to_an_upgrade() {
    for (answers, is_upgraded) in [
        (&["HTTP/1.1 101 Switching Protocols\r\n\r\n"][..], true),
        (&["HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 101 Switching Protocols\r\n\r\n"], true),
        (&["HTTP/1.1 200 OK\r\n\r\n", "HTTP/1.1 101 is what the client had echoed"], false),
    ] {
        let mut hop = Hop::new();
        assert!(!hop.send("GET /chat HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"));
        answers.iter().for_each(|answer| hop.answer(answer));
        assert_eq!([hop.send(FORGED), hop.send(FORGED)], [!is_upgraded; 2], "{answers:?}");

        // Another connection from the same port.
        hop.limiter.judge(&syn(80).from(CLIENT), START).unwrap();
        assert!(hop.send(OWN));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_request_counts_after_a_body_of_which_some_went_by_unseen() {
    for head in ["Content-Length: 500", "Transfer-Encoding: chunked"] {
        let mut hop = Hop::new();
        hop.send(&format!("POST / HTTP/1.1\r\n{head}\r\n\r\n"));
        hop.next = hop.next.wrapping_add(500);
        assert_eq!([hop.send(OWN), hop.send(OWN)], [true; 2], "{head}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_request_that_follows_a_body_in_one_segment_counts() {
    let (mut hop, length) = (Hop::new(), FORGED.len());
    let upload = format!(
        "POST /login HTTP/1.1\r\nX-Forwarded-For: 203.0.113.1\r\nContent-Length: {length}\r\n\r\n"
    );
    let (first_half, second_half) = upload.split_at(40);
    let segments = [
        &upload,
        &format!("{FORGED}{upload}"),
        &format!("{FORGED}{first_half}"),
        second_half,
        FORGED,
        OWN,
    ];
    assert_eq!(segments.map(|text| hop.send(text)), [true, true, false, true, false, true]);
    assert_eq!(hop.limiter.counters.stats().unwrap().keys, 1);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_request_with_any_method_counts_and_its_body_does_not() {
    for method in ["POST1", "PRI", "a!#$%&'*+.^`|~", &"X".repeat(100)] {
        let mut hop = Hop::new();
        let fields =
            format!("X-Forwarded-For: 192.0.2.9\r\nContent-Length: {}\r\n\r\n", FORGED.len());
        assert!(hop.send(&format!("{method} /login HTTP/1.1\r\n{fields}")), "{method}");
        assert!(!hop.send(FORGED), "{method}");
        assert!(hop.send(OWN), "{method}");
    }
}
