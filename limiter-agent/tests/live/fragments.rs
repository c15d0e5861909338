//! A refused sender's fragments leave the host's reassembly memory to others.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use limiter_testbed::Family::{self, V6};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{UdpSink, frames};

use crate::common::PORT;
use crate::injector::Injector;
use crate::scene::{Scene, verdicts};

in_every_mode!(
    a_flood_in_order_is_dropped_whole,
    a_flood_in_reverse_order_is_bounded,
    a_flood_of_orphans_is_bounded,
    fragments_to_another_port_arrive,
    a_dry_run_drops_no_fragment,
    a_udp_length_of_zero_does_not_escape_a_byte_limit,
);

const OTHER_PORT: u16 = PORT + 1;
const LATER_FRAGMENTS: u64 = 40;
/// Of the data in a datagram whose fragments are all full.
const SIZE: usize = (1 + LATER_FRAGMENTS as usize) * frames::FRAGMENT_PAYLOAD - 8;
/// The ids of a flood. Its 6 MB are more than the 4 MiB that a host keeps for reassembly.
const FLOOD: Range<u16> = 100..200;
const LATER_IN_FLOOD: u64 = (FLOOD.end - FLOOD.start) as u64 * LATER_FRAGMENTS;

#[derive(Clone, Copy)]
enum Order {
    Forward,
    Reverse,
    WithoutFirst,
}

fn fragmented(datagram: &[u8], ids: Range<u16>, order: Order) -> Vec<Vec<u8>> {
    let arranged = |id| {
        let mut fragments = frames::fragments(datagram, id);
        match order {
            Order::Forward => {}
            Order::Reverse => fragments.reverse(),
            Order::WithoutFirst => drop(fragments.remove(0)),
        }
        fragments
    };
    ids.flat_map(arranged).collect()
}

/// Returns how many of the datagrams arrive at [`PORT`].
fn send(
    injector: &mut Injector,
    source: IpAddr,
    port: u16,
    ids: Range<u16>,
    order: Order,
) -> Result<u64> {
    injector.send(&fragmented(&injector.datagram(source, port, SIZE), ids, order))
}

/// Returns once the first client has spent its burst and sent a flood.
fn flooded(mode: Mode, family: Family, order: Order) -> Result<Injector> {
    let mut injector = Injector::new(Scene::new(mode, "--rate 5/hour")?)?;
    let abuser = injector.client(family, 0);
    assert_eq!(send(&mut injector, abuser, PORT, 0..5, Order::Forward)?, 5);
    assert_eq!(send(&mut injector, abuser, PORT, FLOOD, order)?, 0);
    Ok(injector)
}

fn assert_another_client_is_served(injector: &mut Injector, family: Family) -> Result<()> {
    let source = injector.client(family, 2);
    assert_eq!(send(injector, source, PORT, 0..5, Order::Forward)?, 5, "{family:?}");
    Ok(())
}

fn a_flood_in_order_is_dropped_whole(mode: Mode) -> Result<()> {
    for family in Family::BOTH {
        let mut injector = flooded(mode, family, Order::Forward)?;
        assert_another_client_is_served(&mut injector, family)?;
        assert_eq!(verdicts(&injector.scene.agent, 0)?, (10, FLOOD.len() as u64));
        assert_eq!(injector.exceptions("refused_fragment")?, LATER_IN_FLOOD);
        assert_eq!(injector.exceptions("orphan_fragment")?, 0);
    }
    Ok(())
}

fn a_flood_in_reverse_order_is_bounded(mode: Mode) -> Result<()> {
    Family::BOTH
        .into_iter()
        .try_for_each(|family| orphans_are_bounded(mode, family, Order::Reverse))
}

fn a_flood_of_orphans_is_bounded(mode: Mode) -> Result<()> {
    Family::BOTH
        .into_iter()
        .try_for_each(|family| orphans_are_bounded(mode, family, Order::WithoutFirst))
}

fn orphans_are_bounded(mode: Mode, family: Family, order: Order) -> Result<()> {
    let started = Instant::now();
    let mut injector = flooded(mode, family, order)?;
    // The budget holds 110 or 111 of these, and regains just under two a second.
    let most = 111 + 2 * (started.elapsed().as_secs() + 1);
    assert_another_client_is_served(&mut injector, family)?;
    let parked = LATER_IN_FLOOD - injector.exceptions("orphan_fragment")?;
    assert!((110..=most).contains(&parked), "{parked} orphans passed, of at most {most}");
    assert_eq!(injector.exceptions("refused_fragment")?, 0);
    Ok(())
}

fn fragments_to_another_port_arrive(mode: Mode) -> Result<()> {
    for family in Family::BOTH {
        let mut injector = flooded(mode, family, Order::Reverse)?;
        let mut sink = UdpSink::bind(&injector.scene.pair.server, OTHER_PORT)?;
        let [abuser, other] = [0, 2].map(|client| injector.client(family, client));
        // Ten datagrams are several times the budget for orphans.
        send(&mut injector, other, OTHER_PORT, 10..20, Order::Forward)?;
        send(&mut injector, other, OTHER_PORT, 20..30, Order::Reverse)?;
        send(&mut injector, abuser, OTHER_PORT, 10..20, Order::Forward)?;
        assert_eq!((sink.count_from(other)?, sink.count_from(abuser)?), (20, 10), "{family:?}");
    }
    Ok(())
}

fn a_dry_run_drops_no_fragment(mode: Mode) -> Result<()> {
    let mut injector = Injector::new(Scene::new(mode, "--rate 1/hour --dry-run")?)?;
    for source in Family::BOTH.map(|family| injector.client(family, 0)) {
        // Enough to spend the budget for orphans, and too few to fill the host's memory.
        send(&mut injector, source, PORT, 0..4, Order::WithoutFirst)?;
        assert_eq!(send(&mut injector, source, PORT, 10..15, Order::Forward)?, 5);
        assert_eq!(send(&mut injector, source, PORT, 20..25, Order::Reverse)?, 5);
    }
    assert_eq!(injector.scene.agent.packets("default", "would_refuse")?, 18);
    assert_eq!(
        injector.exceptions("refused_fragment")? + injector.exceptions("orphan_fragment")?,
        0
    );
    Ok(())
}

fn a_udp_length_of_zero_does_not_escape_a_byte_limit(mode: Mode) -> Result<()> {
    const UDP_LENGTH: usize = 14 + 40 + 4;
    const CHECKSUM: usize = UDP_LENGTH + 2;
    let mut injector = Injector::new(Scene::new(mode, "--rate 1kB/hour --burst 100kB")?)?;
    let mut datagram = injector.datagram(injector.client(V6, 0), PORT, 60_000);
    // The length moves into the data, which keeps the checksum right.
    datagram.copy_within(UDP_LENGTH..CHECKSUM, CHECKSUM + 2);
    datagram[UDP_LENGTH..CHECKSUM].fill(0);
    let arrived = injector.send(&fragmented(&datagram, 0..20, Order::Forward))?;
    // Some kernels take such a datagram for a jumbogram, and others discard it.
    assert!(arrived <= 1, "{arrived} arrived");
    assert_eq!(verdicts(&injector.scene.agent, 20)?, (1, 19));
    Ok(())
}
