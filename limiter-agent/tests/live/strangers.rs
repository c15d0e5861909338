//! A flood of new sources frees no key that is being refused, and is not refused itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use limiter_testbed::Family::{self, V4, V6};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{
    Agent, Link, PATIENCE, PacketSender, Pair, Signal, UdpSink, cpus, wait_until,
};

use crate::common::{Host, PORT};
use crate::injector::Injector;
use crate::reload::reload;
use crate::scene::{Scene, verdicts};

in_every_mode!(
    drained_keys_outlast_strangers,
    two_cpus_share_one_burst_of_a_key_new_to_a_full_table
);

/// Under the same rule as [`PORT`]. Nothing listens, so a flood takes no room in a socket.
const FLOOD_PORT: u16 = PORT + 1;
const SMALL_TABLE: &str = "--rate 5/hour --max-keys 4000";
const OVERFLOW: &str = r#"limiter_failures_total{cause="refused_overflow"}"#;

/// Sources by number. Each flood would turn a small table over five times.
const ABUSERS: Range<u32> = 0..500;
const FLOOD: Range<u32> = 100_000..120_000;
const SECOND_FLOOD: Range<u32> = 200_000..220_000;

/// The IPv6 sources share a few /48s, and it is their own buckets that are tested.
fn start(mode: Mode, flags: &str) -> Result<Injector> {
    Injector::new(Scene::new(mode, &format!("--port {FLOOD_PORT} --per-network off {flags}"))?)
}

/// Each has a key of its own.
fn sources(family: Family, numbers: Range<u32>) -> Vec<IpAddr> {
    let address = |number: u32| match family {
        V4 => Ipv4Addr::from_bits(11 << 24 | number).into(),
        V6 => Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(number) << 64 | 1).into(),
    };
    numbers.map(address).collect()
}

/// Sends `each` packets from every stranger, and asserts that all of them pass.
fn flood(
    injector: &mut Injector,
    family: Family,
    strangers: Range<u32>,
    each: usize,
) -> Result<()> {
    let (passed, dropped) = verdicts(&injector.scene.agent, 0)?;
    let sent = (strangers.len() * each) as u64;
    for lot in sources(family, strangers).chunks(10_000) {
        injector.send(&injector.datagrams(lot, FLOOD_PORT, each))?;
    }
    assert_eq!(verdicts(&injector.scene.agent, 0)?, (passed + sent, dropped), "the strangers");
    Ok(())
}

/// Half of them stop at their last token, so that they have never been refused.
fn drain(injector: &mut Injector, abusers: &[IpAddr]) -> Result<()> {
    let (exact, greedy) = abusers.split_at(abusers.len() / 2);
    let arrived = injector.arriving(exact, 5)? + injector.arriving(greedy, 8)?;
    assert_eq!(arrived, 5 * abusers.len() as u64);
    Ok(())
}

/// The whole tokens that `explain` shows.
fn tokens(injector: &Injector, source: IpAddr) -> Result<u64> {
    let tokens = injector.command(&format!("explain {source}"))?["buckets"][0]["tokens"].as_f64();
    Ok(tokens.context("no bucket")? as u64)
}

#[track_caller]
fn assert_refused(injector: &mut Injector, abusers: &[IpAddr]) {
    assert_eq!(injector.arriving(abusers, 1).unwrap(), 0, "keys that got a fresh bucket");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn five_hundred_drained_keys_outlast_400_000_strangers() -> Result<()> {
    let mut injector = start(Mode::Native, "--rate 5/hour --max-keys 20000")?;
    let abusers = sources(V4, ABUSERS);
    drain(&mut injector, &abusers)?;
    flood(&mut injector, V4, 100_000..500_000, 1)?;
    assert_refused(&mut injector, &abusers);
    Ok(())
}

fn outlast(mode: Mode, family: Family, each: usize) -> Result<()> {
    let (mut injector, abusers) = (start(mode, SMALL_TABLE)?, sources(family, ABUSERS));
    drain(&mut injector, &abusers)?;
    flood(&mut injector, family, FLOOD, each)?;
    assert_refused(&mut injector, &abusers);
    Ok(())
}

fn drained_keys_outlast_strangers(mode: Mode) -> Result<()> {
    Family::BOTH.into_iter().try_for_each(|family| outlast(mode, family, 1))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn drained_keys_outlast_strangers_that_send_two_or_three_packets() -> Result<()> {
    [(V4, 2), (V4, 3), (V6, 3)]
        .into_iter()
        .try_for_each(|(family, each)| outlast(Mode::Native, family, each))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn penalties_outlast_strangers_though_their_buckets_are_full_again() -> Result<()> {
    for (family, each, earlier_flood) in [(V4, 1, 0..0), (V6, 3, 0..0), (V4, 3, FLOOD)] {
        let mut injector = start(Mode::Native, "--rate 5 --penalty 1day --max-keys 4000")?;
        let abusers = sources(family, ABUSERS);
        flood(&mut injector, family, earlier_flood, each)?;
        wait_until("every penalty", || Ok(injector.arriving(&abusers, 8)? == 0))?;
        let last = abusers[abusers.len() - 1];
        wait_until("the last bucket to fill", || Ok(tokens(&injector, last)? == 5))?;
        flood(&mut injector, family, SECOND_FLOOD, each)?;
        assert_refused(&mut injector, &abusers);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn keys_drained_in_a_full_table_outlast_a_second_flood() -> Result<()> {
    for (family, each) in [(V4, 3), (V6, 1)] {
        let (mut injector, abusers) = (start(Mode::Native, SMALL_TABLE)?, sources(family, ABUSERS));
        flood(&mut injector, family, FLOOD, each)?;
        drain(&mut injector, &abusers)?;
        flood(&mut injector, family, SECOND_FLOOD, each)?;
        assert_refused(&mut injector, &abusers);
    }
    Ok(())
}

/// Fills the table, and returns six new sources that have then sent 1 to 6 packets.
fn newcomers(injector: &mut Injector, family: Family) -> Result<Vec<IpAddr>> {
    flood(injector, family, FLOOD, 1)?;
    let newcomers = sources(family, 1..7);
    for (count, &source) in (1..).zip(&newcomers) {
        assert_eq!(injector.arriving(&[source], count)?, count.min(5) as u64);
    }
    Ok(newcomers)
}

const LEFT_TO_NEWCOMERS: [u64; 6] = [4, 3, 2, 1, 0, 0];

fn tokens_spent_to_the_end(injector: &mut Injector, sources: &[IpAddr]) -> Result<Vec<u64>> {
    sources.iter().map(|&source| injector.arriving(&[source], 8)).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn explain_and_refill_reach_a_key_new_to_a_full_table() -> Result<()> {
    for family in Family::BOTH {
        let mut injector = start(Mode::Native, SMALL_TABLE)?;
        let newcomers = newcomers(&mut injector, family)?;
        for (&source, left) in newcomers.iter().zip(LEFT_TO_NEWCOMERS) {
            assert_eq!(tokens(&injector, source)?, left, "{source}");
            injector.command(&format!("refill {source}"))?;
        }
        assert_eq!(tokens_spent_to_the_end(&mut injector, &newcomers)?, [5; 6]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_key_new_to_a_full_table_keeps_its_bucket_over_a_reload() -> Result<()> {
    let config = |earlier_rule| {
        format!(
            "max_keys = 4000\n{earlier_rule}\n\
             [[rule]]\nname = 'default'\nport = [{PORT}, {FLOOD_PORT}]\nrate = '5/hour'"
        )
    };
    let mut injector = Injector::new(Scene::configured(&config(""), &[])?)?;
    let newcomers = newcomers(&mut injector, V4)?;
    reload(&mut injector.scene.agent, &config("[[rule]]\nport = 53\nrate = 1"))?;
    assert_eq!(injector.scene.agent.metric("limiter_reload_ok")?, 1);
    assert_eq!(tokens_spent_to_the_end(&mut injector, &newcomers)?, LEFT_TO_NEWCOMERS);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_key_new_to_a_full_table_keeps_its_bucket_over_a_restart_with_a_pin() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    let sink = UdpSink::bind(&pair.server, PORT)?;
    let flags = format!(
        "--iface server0 --port {PORT},{FLOOD_PORT} {SMALL_TABLE} --pin /sys/fs/bpf/limiter"
    );
    let mut injector =
        Injector::new(Scene { pair, agent: Agent::start_in(&sandbox, &flags)?, sink })?;
    let newcomers = newcomers(&mut injector, V4)?;
    injector.scene.agent.stop(Signal::SIGKILL)?;
    injector.scene.agent = Agent::start_in(&sandbox, &flags)?;
    assert_eq!(tokens_spent_to_the_end(&mut injector, &newcomers)?, LEFT_TO_NEWCOMERS);
    Ok(())
}

/// Each CPU has a link of its own, since one veth queue would make them take turns.
fn two_cpus_share_one_burst_of_a_key_new_to_a_full_table(mode: Mode) -> Result<()> {
    const KEYS: u32 = 200;
    let cpus = cpus::available()?;
    ensure!(cpus.len() >= 2, "this test needs two CPUs");
    let pair = Pair::new()?;
    Link::connect(&pair.client, &pair.server, 1)?;
    let flags = format!("--iface server1 --port {FLOOD_PORT} {SMALL_TABLE}");
    let mut injector = Injector::new(Scene::on(pair, mode, &flags)?)?;
    flood(&mut injector, V4, FLOOD, 1)?;

    let frames = injector.datagrams(&sources(V4, 0..KEYS), PORT, 5);
    let at_the_line = AtomicUsize::new(0);
    let race = |side: usize| {
        let sender = PacketSender::open(&injector.scene.pair.client, &format!("client{side}"))?;
        cpus::pin(cpus[side])?;
        for (round, burst) in (1..).zip(frames.chunks(5)) {
            // A barrier would wake one side after the other had sent all five.
            at_the_line.fetch_add(1, SeqCst);
            let since = Instant::now();
            while at_the_line.load(SeqCst) < 2 * round {
                ensure!(since.elapsed() < PATIENCE, "the other sender has stopped");
            }
            sender.send(burst)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let sides = [0, 1].map(|side| scope.spawn(move || race(side)));
        sides.into_iter().try_for_each(|side| side.join().expect("a sender panicked"))
    })?;

    let (strangers, bursts) = (FLOOD.len() as u64, 5 * u64::from(KEYS));
    assert_eq!(
        verdicts(&injector.scene.agent, strangers + 2 * bursts)?,
        (strangers + bursts, bursts)
    );
    assert_eq!(injector.scene.sink.wait_for(bursts)?, bursts);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn refused_keys_that_overflow_the_table_are_counted_and_logged_once() -> Result<()> {
    let mut injector = start(Mode::Native, "--rate 5/hour --max-keys 1000")?;
    for abusers in [0..3000, 3000..6000] {
        let before = injector.scene.agent.metric(OVERFLOW)?;
        injector.send(&injector.datagrams(&sources(V4, abusers), FLOOD_PORT, 7))?;
        wait_until("the overflow", || Ok(injector.scene.agent.metric(OVERFLOW)? > before))?;
    }
    injector.scene.agent.wait_for_log("refused keys")?;
    let log = injector.scene.agent.stop(Signal::SIGTERM)?.stderr;
    let warnings = log.lines().filter(|line| line.contains("refused keys"));
    assert_eq!(warnings.map(|line| line.contains("WARN")).collect::<Vec<_>>(), [true], "{log}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn strangers_are_no_overflow_of_refused_keys() -> Result<()> {
    let mut injector = start(Mode::Native, SMALL_TABLE)?;
    drain(&mut injector, &sources(V4, ABUSERS))?;
    flood(&mut injector, V4, FLOOD, 3)?;
    assert_eq!(injector.scene.agent.metric(OVERFLOW)?, 0);
    let log = injector.scene.agent.stop(Signal::SIGTERM)?.stderr;
    assert!(!log.contains("refused keys"), "{log}");
    Ok(())
}
