//! The frames that a row sends.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::{Family, Link, frames};

use super::batch::TURN;
use super::rows::{Fate, PORT, Row, Sources, Variant};

/// One frame from each of `sources`: 64 bytes in IPv4, and 84 in IPv6.
pub fn frames(row: &Row, link: &Link, sources: impl IntoIterator<Item = u32>) -> Vec<Vec<u8>> {
    let port = if row.fate == Fate::Ignored { PORT + 1 } else { PORT };
    let to = link.server(row.family, port);
    let frame =
        |number| frames::udp(SocketAddr::new(source(row.family, number), 40000), to, &[0; 22]);
    sources.into_iter().map(frame).collect()
}

/// What each queue of a rig is sent in a round.
pub fn turn(row: &Row, link: &Link, round: u32) -> Vec<Vec<Vec<u8>>> {
    let mut queues = vec![frames(row, link, sources_in(row, round))];
    if let Variant::SecondCpu { source } = row.variant {
        queues.push(frames(row, link, [source; TURN]));
    }
    queues
}

/// The sources that send before timing starts.
pub fn earlier_sources(row: &Row) -> Range<u32> {
    match row.sources {
        Sources::Known(count) | Sources::NewAfter(count) => 0..count,
    }
}

/// The source of each frame in a round.
pub fn sources_in(row: &Row, round: u32) -> impl Iterator<Item = u32> {
    // Buckets lie in memory in the order of their making, and a flood does not keep to that order.
    const PRIME_STRIDE: u64 = 611_953;
    let first = u64::from(round) * TURN as u64;
    (first..first + TURN as u64).map(|place| match row.sources {
        Sources::Known(count) => (place * PRIME_STRIDE % u64::from(count)) as u32,
        Sources::NewAfter(count) => count + place as u32,
    })
}

/// How many sources a limiter meets in `rounds`.
pub fn source_count(row: &Row, rounds: u32) -> u64 {
    match row.sources {
        Sources::Known(count) => count.into(),
        Sources::NewAfter(count) => u64::from(count) + u64::from(rounds) * TURN as u64,
    }
}

/// Addresses that lie among the first million sources, so that each of those takes its own way
/// through a tree, and are none of them. In IPv6 each stands for its /64.
pub fn denied(family: Family, count: u32) -> impl Iterator<Item = IpAddr> {
    (0..count).map(move |number| match source(family, (1 << 20) + number) {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    })
}

/// [`denied`] as a list file for the agent.
pub fn deny_list(family: Family, count: u32) -> String {
    let length = key_bits(family);
    denied(family, count).map(|address| format!("{address}/{length}\n")).collect()
}

/// How much of an address the agent takes for the key, by default.
pub fn key_bits(family: Family) -> u8 {
    match family {
        Family::V4 => 32,
        Family::V6 => 64,
    }
}

/// Distinct for the first 2^24 numbers, and scattered so that no table is walked in order.
pub fn source(family: Family, number: u32) -> IpAddr {
    const ODD: u32 = 0x9e37_79b1;
    let scattered = number.wrapping_mul(ODD) & 0x00ff_ffff;
    match family {
        Family::V4 => Ipv4Addr::from_bits(11 << 24 | scattered).into(),
        Family::V6 => {
            // Over all 65,536 /48s, so that none has more sources than `per_network` allows.
            Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(scattered) << 72 | 1).into()
        }
    }
}

/// Sends `rate` frames a second, a millisecond's worth at a time.
pub fn paced<'a>(
    send: impl Fn(&[Vec<u8>]) -> Result<()>,
    mut frames: impl Iterator<Item = &'a Vec<u8>>,
    rate: u32,
    seconds: u32,
) -> Result<()> {
    let started = Instant::now();
    for tick in 1..=seconds * 1000 {
        send(&frames.by_ref().take(rate as usize / 1000).cloned().collect::<Vec<_>>())?;
        sleep(Duration::from_millis(tick.into()).saturating_sub(started.elapsed()));
    }
    Ok(())
}
