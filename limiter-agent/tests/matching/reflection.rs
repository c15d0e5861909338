//! The game server's example, under reflection and a flood of pings.

use std::net::Ipv4Addr;

use anyhow::Result;
use limiter_testbed::{Family, PacketSender, UdpSink, frames, wait_until, xdp::Mode};

use crate::common::{Host, assert_mentions};

const GAME: u16 = 27015;

in_every_mode!(only_the_players_reach_the_game);

fn only_the_players_reach_the_game(mode: Mode) -> Result<()> {
    let host = Host::new()?.in_mode(mode);
    let example = include_str!("../../../examples/game-server.toml").replace("100/s", "100/day");
    let (agent, mut game) =
        (host.start_configured(&example)?, UdpSink::bind(&host.pair.server, GAME)?);
    let (link, sender) = (&host.pair.link, PacketSender::open(&host.pair.client, "client0")?);
    let (to, player) = (link.server(Family::V4, GAME), link.client_ip(Family::V4, 0));
    let reflected = (0..25_600).map(|number| {
        let from = (Ipv4Addr::from_bits(11 << 24 | number), [123, 11211][number as usize % 2]);
        frames::udp(from.into(), to, &[0; 468])
    });
    sender.send(&Vec::from_iter(reflected))?;
    sender.repeat(&frames::icmp(player, to.ip(), 8, 0), 5000)?;
    for (id, size) in (0..).zip([60, 1400, 60, 4000, 60]) {
        let datagram = frames::udp((player, 50_000).into(), to, &vec![0; size]);
        sender.send(&if size > 1472 {
            frames::fragments(&datagram, id)
        } else {
            vec![datagram]
        })?;
    }
    wait_until("the verdicts", || Ok(agent.packets("game-bytes", "passed")? == 3))?;
    assert_eq!([game.wait_for(3)?, host.pair.server.counter("IpReasmReqds")?], [3, 0]);
    let dropped = ["reflection", "oversized"].map(|rule| agent.packets(rule, "dropped").unwrap());
    assert_eq!(dropped, [25_600, 2]);
    assert_eq!(host.pair.server.counter("IcmpInEchos")?, 100);
    assert_mentions(
        &host.output("explain 11.0.0.1")?,
        &["\"reflection\": it blocks packets", "from source ports 19, 53"],
    );
    assert!(!agent.log()?.contains("own"), "{}", agent.log()?);
    Ok(())
}
