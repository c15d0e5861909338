//! Damaged frames, against a second parser and across the program's own ways of parsing.

use etherparse::{Ipv6ExtensionSlice, NetSlice, SlicedPacket, TransportSlice};
use limiter_agent::datapath::{Options, Outcome, Simulator};
use limiter_policy::Mode;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};

use crate::{
    MAX_KEYS, START,
    packets::{self, CLIENT, CLIENT_V6, syn, tagged, udp},
    policy,
};

fn frames() -> impl Strategy<Value = Vec<u8>> {
    let whole = [80, 81].into_iter().flat_map(|port| {
        let mut request = packets::ack(port);
        request.bytes.extend(b"GET /a/../b HTTP/1.1\r\nX-Id: 1.2.3.4\r\n\r\n");
        [
            udp(port, 22).from(CLIENT),
            udp(port, 22).from(CLIENT_V6),
            syn(port).from(CLIENT),
            syn(port).from(CLIENT_V6),
            request.from(CLIENT),
            tagged(&[0x88a8, 0x8100], udp(port, 8).from(CLIENT)),
            udp(port, 8).behind_options(2, 8).v6_fragment(0, true).from(CLIENT_V6),
            syn(port).authenticated().from(CLIENT),
        ]
    });
    let telling = select(vec![0, 1, 5, 6, 8, 17, 0x20, 44, 0x45, 0x46, 0x60, 80, 0x81, 0xff]);
    let edits = vec((12..72usize, prop_oneof![telling, any::<u8>()]), 0..4);
    (select(whole.collect::<Vec<_>>()), edits, 14..300usize).prop_map(
        |(mut frame, edits, length)| {
            frame.resize(length.min(frame.len() + 20), 0);
            for (at, byte) in edits {
                frame.get_mut(at).into_iter().for_each(|place| *place = byte);
            }
            frame
        },
    )
}

/// `None` unless it is well formed TCP or UDP.
fn port_of(frame: &[u8]) -> Option<u16> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    // The limiter does not look inside MACsec.
    packet
        .link_exts
        .iter()
        .all(|tag| matches!(tag, etherparse::LinkExtSlice::Vlan(_)))
        .then_some(())?;
    if let Some(NetSlice::Ipv6(ip)) = &packet.net {
        // etherparse misreads some fragment offsets as zero.
        let is_fragment = |header| matches!(header, Ipv6ExtensionSlice::Fragment(_));
        (!ip.extensions().clone().into_iter().any(is_fragment)).then_some(())?;
    }
    match packet.transport? {
        TransportSlice::Udp(udp) => Some(udp.destination_port()),
        TransportSlice::Tcp(tcp) => Some(tcp.destination_port()),
        _ => None,
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_damaged_frame_is_judged_alike_by_every_parser() {
    let limiter = |mode, flags| {
        Simulator::in_mode(
            mode,
            policy(&format!("--port 80 --rate 1/h {flags}")),
            Options::new(MAX_KEYS),
        )
        .unwrap()
    };
    let limiters = [
        limiter(Mode::Native, ""),
        limiter(Mode::Generic, ""),
        limiter(Mode::Native, "--action reject"),
    ];
    let mut runner = TestRunner::new(proptest::test_runner::contextualize_config(ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::with_cases(30_000)
    }));
    let fuzzed = runner.run(&frames(), |frame| {
        let [cached, plain, rejecting] = limiters.each_ref().map(|limiter| {
            limiter.judge(&frame, START).and_then(|_| limiter.judge(&frame, START)).unwrap()
                == Outcome::Passed
        });
        prop_assert_eq!((cached, rejecting), (plain, plain));
        prop_assert!(port_of(&frame).is_none_or(|port| plain == (port != 80)));
        Ok(())
    });
    fuzzed.unwrap();
}
