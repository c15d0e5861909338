//! Remembering a refusal never changes a verdict.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Family, UdpSink, frames};

use crate::common::{CONFIG, PORT};
use crate::injector::Injector;
use crate::scene::Scene;

in_every_mode!(
    a_command_frees_the_very_next_packet,
    a_reload_frees_the_very_next_packet,
    a_ban_takes_over_the_count_at_once,
    listing_one_host_leaves_its_neighbour_refused,
    an_earlier_rule_is_charged_for_what_a_later_one_refuses,
    a_refused_source_still_reaches_what_its_rule_leaves_out,
);

/// Enough for any cache to take notice.
const REPEATS: usize = 20;

/// Clients 0 and 1 share a key in both families.
fn config(mode: Mode, lists: &str, in_rule: &str) -> String {
    format!(
        "mode = '{mode}'\n{lists}\n\
         [[rule]]\nname = 'default'\nport = {PORT}\nrate = '1/hour'\nipv4_prefix = 24\n{in_rule}"
    )
}

fn start(mode: Mode) -> Result<Injector> {
    Injector::new(Scene::configured(&config(mode, "", ""), &[])?)
}

fn reload(injector: &Injector, config: &str) -> Result<()> {
    injector.scene.agent.sandbox().write(CONFIG, config)?;
    injector.command("reload").map(drop)
}

/// The first client's address, once it has spent its token and been refused repeatedly.
fn refused_client(injector: &mut Injector, family: Family) -> Result<IpAddr> {
    let source = injector.client(family, 0);
    assert_eq!(injector.arriving(&[source], 1 + REPEATS)?, 1);
    Ok(source)
}

/// Sends from `source`, and returns how many arrive, are dropped by the rule, denied, and banned.
fn fates(injector: &mut Injector, source: IpAddr) -> Result<[usize; 4]> {
    let refusals = |injector: &Injector| {
        let dropped = injector.scene.agent.packets("default", "dropped")?;
        anyhow::Ok([dropped, injector.listed("deny")?, injector.listed("ban")?])
    };
    let before = refusals(injector)?;
    let arrived = injector.arriving(&[source], REPEATS)?;
    let after = refusals(injector)?;
    let [dropped, denied, banned] = [0, 1, 2].map(|index| after[index] - before[index]);
    Ok([arrived, dropped, denied, banned].map(|count| count as usize))
}

const ARRIVE: [usize; 4] = [REPEATS, 0, 0, 0];
const DROPPED: [usize; 4] = [0, REPEATS, 0, 0];
const DENIED: [usize; 4] = [0, 0, REPEATS, 0];
const BANNED: [usize; 4] = [0, 0, 0, REPEATS];

fn a_command_frees_the_very_next_packet(mode: Mode) -> Result<()> {
    let mut injector = start(mode)?;
    for family in Family::BOTH {
        let source = refused_client(&mut injector, family)?;
        injector.command(&format!("refill {source}"))?;
        assert_eq!(injector.arriving(&[source], 1)?, 1, "after refill {source}");
        assert_eq!(fates(&mut injector, source)?, DROPPED);
        for (command, expected) in [("allow", ARRIVE), ("unallow", DROPPED)] {
            injector.command(&format!("{command} {source}"))?;
            assert_eq!(fates(&mut injector, source)?, expected, "after {command} {source}");
        }
    }
    Ok(())
}

fn a_reload_frees_the_very_next_packet(mode: Mode) -> Result<()> {
    let mut injector = start(mode)?;
    for family in Family::BOTH {
        let source = refused_client(&mut injector, family)?;
        let steps = [
            (config(mode, &format!("allow = '{source}'"), ""), ARRIVE),
            (config(mode, "", ""), DROPPED),
            (config(mode, "", &format!("except = '{source}'")), ARRIVE),
        ];
        for (config, expected) in steps {
            reload(&injector, &config)?;
            assert_eq!(fates(&mut injector, source)?, expected, "{config}");
        }
    }
    Ok(())
}

fn a_ban_takes_over_the_count_at_once(mode: Mode) -> Result<()> {
    let mut injector = start(mode)?;
    for family in Family::BOTH {
        let source = refused_client(&mut injector, family)?;
        for (command, expected) in [("ban", BANNED), ("unban", DROPPED)] {
            injector.command(&format!("{command} {source}"))?;
            assert_eq!(fates(&mut injector, source)?, expected, "after {command} {source}");
        }
    }
    Ok(())
}

fn listing_one_host_leaves_its_neighbour_refused(mode: Mode) -> Result<()> {
    let mut injector = start(mode)?;
    for family in Family::BOTH {
        let (host, neighbour) =
            (refused_client(&mut injector, family)?, injector.client(family, 1));
        // Twice, so that each host also comes after the other's packets.
        let check = |injector: &mut Injector, expected, change: &str| {
            for _ in 0..2 {
                assert_eq!(fates(injector, neighbour)?, DROPPED, "the neighbour, after {change}");
                assert_eq!(fates(injector, host)?, expected, "the host, after {change}");
            }
            anyhow::Ok(())
        };
        for (command, expected) in [("allow", ARRIVE), ("ban", BANNED)] {
            injector.command(&format!("{command} {host}"))?;
            check(&mut injector, expected, command)?;
            injector.command(&format!("un{command} {host}"))?;
        }
        let changes = [
            (config(mode, &format!("allow = '{host}'"), ""), ARRIVE),
            (config(mode, &format!("deny = '{host}'"), ""), DENIED),
            (config(mode, "", &format!("except = '{host}'")), ARRIVE),
        ];
        for (config, expected) in changes {
            reload(&injector, &config)?;
            check(&mut injector, expected, &config)?;
        }
    }
    Ok(())
}

fn an_earlier_rule_is_charged_for_what_a_later_one_refuses(mode: Mode) -> Result<()> {
    let config = format!(
        r#"mode = "{mode}"
        rule = [
            {{ name = "earlier", port = {PORT}, rate = "1/hour", burst = 30 }},
            {{ name = "later", port = {PORT}, rate = "1/hour" }},
        ]"#
    );
    let mut injector = Injector::new(Scene::configured(&config, &[])?)?;
    let sources = Family::BOTH.map(|family| injector.client(family, 0));
    assert_eq!(injector.arriving(&sources, 50)?, 2);
    for (rule, passed, dropped) in [("earlier", 2 * 30, 2 * 20), ("later", 2, 2 * 29)] {
        let count = |verdict| injector.scene.agent.packets(rule, verdict);
        assert_eq!((count("passed")?, count("dropped")?), (passed, dropped), "{rule}");
    }
    Ok(())
}

fn a_refused_source_still_reaches_what_its_rule_leaves_out(mode: Mode) -> Result<()> {
    const OTHER_PORT: u16 = PORT + 1;
    let config = config(mode, "", "proto = 'udp'\nto = ['10.0.0.0/8', 'fd00::/16']");
    let mut injector = Injector::new(Scene::configured(&config, &[])?)?;
    let mut other_port = UdpSink::bind(&injector.scene.pair.server, OTHER_PORT)?;
    for (family, other_host) in Family::BOTH.into_iter().zip(["192.0.2.1", "2001:db8::1"]) {
        let (source, other_host) = (refused_client(&mut injector, family)?, other_host.parse()?);
        let Scene { pair, agent, .. } = &injector.scene;
        pair.server.ip(&format!("address add {other_host} dev lo"))?;
        let (from, dropped) = ((source, 1000).into(), agent.packets("default", "dropped")?);
        let left_out = [
            injector.datagram(source, OTHER_PORT, 32),
            frames::udp(from, SocketAddr::new(other_host, PORT), &[0; 32]),
            frames::tcp(from, pair.link.server(family, PORT), &[0; 32]),
        ];
        assert_eq!((injector.send(&left_out)?, other_port.count_from(source)?), (1, 1));
        assert_eq!(injector.scene.agent.packets("default", "dropped")?, dropped);
        assert_eq!(fates(&mut injector, source)?, DROPPED);
    }
    Ok(())
}
