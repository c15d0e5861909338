//! The frames that a row sends.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::{Family, Link, PacketSender, frames};

use super::rows::{Fate, PORT, Row};

/// One frame from each of `sources`: 64 bytes in IPv4, and 84 in IPv6.
pub fn frames(row: &Row, link: &Link, sources: impl IntoIterator<Item = u32>) -> Vec<Vec<u8>> {
    let port = if row.fate == Fate::Ignored { PORT + 1 } else { PORT };
    let to = link.server(row.family, port);
    let frame = |number| {
        let mut frame =
            frames::udp(SocketAddr::new(source(row.family, number), 40000), to, &[0; 22]);
        if row.fate != Fate::Refused {
            // Addressed to another station, a frame passes the XDP and ingress hooks and is then
            // discarded at once, so the noise of the rest of the stack stays out of the figures.
            frame[5] ^= 0x80;
        }
        frame
    };
    sources.into_iter().map(frame).collect()
}

/// Distinct for the first 2^24 numbers, and scattered so that no table is walked in order.
pub fn source(family: Family, number: u32) -> IpAddr {
    const ODD: u32 = 0x9e37_79b1;
    let scattered = number.wrapping_mul(ODD) & 0x00ff_ffff;
    match family {
        Family::V4 => Ipv4Addr::from_bits(11 << 24 | scattered).into(),
        Family::V6 => {
            Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(scattered) << 64 | 1).into()
        }
    }
}

/// Sends `rate` frames a second, a millisecond's worth at a time.
pub fn paced<'a>(
    sender: &PacketSender,
    mut frames: impl Iterator<Item = &'a Vec<u8>>,
    rate: u32,
    seconds: u32,
) -> Result<()> {
    let started = Instant::now();
    for tick in 1..=seconds * 1000 {
        sender.send(&frames.by_ref().take(rate as usize / 1000).cloned().collect::<Vec<_>>())?;
        sleep(Duration::from_millis(tick.into()).saturating_sub(started.elapsed()));
    }
    Ok(())
}
