//! docs/incident.md, as it is written.

use std::{
    net::{Ipv4Addr, SocketAddr},
    thread::sleep,
    time::Duration,
};

use anyhow::Result;
use limiter_testbed::{Family::V4, PacketSender, Signal, frames, wait_until};

use crate::common::{BINARY, page::Page};
use crate::new_host;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn during_and_after_an_attack_works_as_written() -> Result<()> {
    let host = new_host()?;
    host.pair.server.ip("link set server0 down\nlink set server0 name eth0 up")?;
    host.pair.client.offload("client0", "tso off")?;
    let query =
        |from| frames::udp(SocketAddr::from((from, 4000)), host.pair.link.server(V4, 53), &[0; 30]);
    let clients: Vec<_> =
        (1..=50).map(|number| query(Ipv4Addr::new(198, 51, 100, number))).collect();
    let (attack, sender) =
        (query(Ipv4Addr::new(203, 0, 113, 7)), PacketSender::open(&host.pair.client, "client0")?);
    let mut page = Page::open(include_str!("../../../docs/incident.md"), BINARY, &host.sandbox)?;

    let mut capture = page.start("tcpdump")?;
    for round in 0.. {
        anyhow::ensure!(round < 600, "the capture never filled");
        sender.send(&clients)?;
        sender.repeat(&attack, 100)?;
        sleep(Duration::from_millis(100));
        if !capture.is_running()? {
            break;
        }
    }
    capture.wait()?.success()?;
    page.run("suggest")?;
    page.run("replay")?;
    let mut agent = page.start("--config")?;
    sender.send(&clients)?;
    sender.repeat(&attack, 3000)?;
    wait_until("the refusals", || Ok(host.output("events")?.contains("began to refuse")))?;
    page.run("top")?;
    page.run("--by passed")?;
    page.run("ban")?;
    page.run("explain")?;
    wait_until("the episode to end", || Ok(host.output("events")?.contains("stopped refusing")))?;
    agent.signal(Signal::SIGKILL)?;
    agent.wait()?;
    page.run("events")?;
    page.run("unban")?;
    page.finish()
}
