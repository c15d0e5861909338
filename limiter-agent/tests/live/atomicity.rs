//! A reload, an adoption or a ban happens whole or not at all, whichever of its system calls fails.

use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, UdpSocket},
    path::Path,
    sync::Arc,
};

use anyhow::{Result, ensure};
use limiter_agent::{
    datapath::{Datapath, Options, Placement, detach},
    features::bans::{Bans, Choice, ListKind, Terms},
    host::interfaces::Interface,
};
use limiter_policy::{Config, Mode, Policy};
use limiter_testbed::{Family::V4, Link, Pair, UdpSink, wait_until, with_fault, xdp};

use crate::common::{PIN, policy::config_from_toml, policy::file_policy};

const MAX_KEYS: u32 = 1024;
/// Every policy limits `KEPT`. The old one limits `OLD` as well, and the new one `NEW`.
const KEPT: u16 = 7000;
const OLD: u16 = 7001;
const NEW: u16 = 7002;
/// No policy limits this, so a datagram to it shows that those before it have been judged.
const MARKER: u16 = 7003;

fn policy(port: u16, counts_requests: bool) -> Result<Arc<Policy>> {
    let rule = |port| format!("[[rule]]\nname = 'r{port}'\nport = {port}\nrate = '1/day'\n");
    let requests = "[[rule]]\nname = 'http'\nport = 80\nunit = 'requests'\nrate = 1\n";
    let text = rule(KEPT) + &rule(port) + if counts_requests { requests } else { "" };
    Ok(Arc::new(file_policy(&text)))
}

/// Three links between a client and a server. The methods run on a thread in the server.
struct Scene {
    pair: Pair,
    links: Vec<Link>,
    sinks: Vec<(u16, UdpSink)>,
    sources: u32,
}

impl Scene {
    fn run(test: impl FnOnce(&mut Self) -> Result<()> + Send) -> Result<()> {
        let pair = Pair::new()?;
        let more = [1, 2].map(|number| Link::connect(&pair.client, &pair.server, number));
        let links = [Ok(pair.link.clone())].into_iter().chain(more).collect::<Result<Vec<_>>>()?;
        pair.client.ip("address add 10.99.0.1/16 dev lo")?;
        let sink = |port| Ok((port, UdpSink::bind(&pair.server, port)?));
        let sinks = [KEPT, OLD, NEW, MARKER].map(sink).into_iter().collect::<Result<_>>()?;
        let server = pair.server.clone();
        server.run_with_bpffs(|| test(&mut Self { pair, links, sinks, sources: 1 }))
    }

    fn start(&self, datapath: &mut Datapath, links: &[usize]) -> Result<()> {
        let named = links.iter().map(|&link| Interface::named(&self.links[link].server_iface));
        let placement = Placement { mode: Mode::Native, explain: |_, _, error| error.to_string() };
        let interfaces: Vec<_> = named.collect::<Result<_>>()?;
        datapath.rules.start(&mut datapath.attachment, &interfaces, placement)
    }

    fn new_source(&mut self) -> IpAddr {
        self.sources += 1;
        std::net::Ipv4Addr::from_bits(10 << 24 | 99 << 16 | self.sources).into()
    }

    /// How many of two datagrams arrive.
    fn arriving(&mut self, source: IpAddr, link: usize, port: u16) -> Result<u64> {
        let socket = self.pair.client.run(|| Ok(UdpSocket::bind((source, 0))?))?;
        let mut count = |port: u16| self.sinks[usize::from(port - KEPT)].1.count_from(source);
        let (before, markers) = (count(port)?, count(MARKER)?);
        for port in [port, port, MARKER] {
            socket.send_to(b"probe", self.links[link].server(V4, port))?;
        }
        wait_until("the marker", || Ok(count(MARKER)? > markers))?;
        Ok(count(port)? - before)
    }

    /// On each link, which of `OLD` and `NEW` are limited.
    fn limited(&mut self) -> Result<Vec<Vec<u16>>> {
        let mut on = |link| {
            let mut ports = Vec::new();
            for port in [OLD, NEW] {
                let source = self.new_source();
                ports.extend((self.arriving(source, link, port)? == 1).then_some(port));
            }
            Ok(ports)
        };
        (0..3).map(&mut on).collect()
    }

    fn drained_source(&mut self) -> Result<IpAddr> {
        let source = self.new_source();
        ensure!(self.arriving(source, 0, KEPT)? == 1, "the rule that stays does not limit");
        Ok(source)
    }
}

fn load(port: u16, counts_requests: bool, max_keys: u32) -> Result<Datapath> {
    Datapath::load(policy(port, counts_requests)?, Options::new(max_keys), Some(Path::new(PIN)))
}

fn pin_entries() -> Result<BTreeSet<String>> {
    fs::read_dir(PIN)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// The pinned rules' names and ids, and the last id that was given out.
fn pinned_rules() -> Result<(Vec<(String, u64)>, u64)> {
    let map = aya::maps::Map::Array(aya::maps::MapData::from_pin(format!("{PIN}/roster"))?);
    let bytes = aya::maps::Array::<_, u8>::try_from(map)?.iter().collect::<Result<Vec<_>, _>>()?;
    let table: serde_json::Value = serde_json::from_slice(&bytes)?;
    let number = |value: &serde_json::Value| value.as_u64().expect("an id");
    let rules = table["members"].as_array().expect("the rules").iter();
    let rules = rules.map(|rule| (rule["name"].to_string(), number(&rule["id"])));
    Ok((rules.collect(), number(&table["last_id"])))
}

/// The calls that only look would double the count, and fail at the same points.
fn is_step(call: &str) -> bool {
    !["OBJ_GET_INFO_BY_FD", "OBJ_GET"].contains(&call)
}

#[track_caller]
fn assert_covers(failed: &BTreeSet<String>, calls: &[&str]) {
    assert!(calls.iter().all(|call| failed.contains(*call)), "only {failed:?} were failed");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_that_fails_at_any_step_changes_nothing_and_reuses_no_id() -> Result<()> {
    Scene::run(|scene| {
        let mut datapath = load(OLD, false, MAX_KEYS)?;
        scene.start(&mut datapath, &[0, 1])?;
        let (drained, entries) = (scene.drained_source()?, pin_entries()?);
        let (mut failed, mut attempts) = (BTreeSet::new(), 0);
        for position in 0.. {
            let (rules, _) = pinned_rules()?;
            let (new, Datapath { rules: handle, attachment, .. }) =
                (policy(NEW, true)?, &mut datapath);
            let (outcome, call) = with_fault(position, is_step, || handle.reload(new, attachment))?;
            // Each attempt has two rules that are new.
            attempts += 2;
            let port = if outcome.is_ok() { NEW } else { OLD };
            assert_eq!(scene.limited()?, [vec![port], vec![port], vec![]], "{call:?} {outcome:?}");
            assert_eq!(scene.arriving(drained, 1, KEPT)?, 0, "{call:?}");
            assert!(datapath.attachment.links().all().iter().all(|link| link.is_attached()));
            assert_eq!(datapath.rules.policy().counts_requests(), outcome.is_ok());
            if outcome.is_err() {
                assert_eq!((pinned_rules()?.0, &pin_entries()?), (rules, &entries), "{call:?}");
            } else {
                assert_eq!(pinned_rules()?.1, 2 + attempts, "an id was given out twice");
                datapath.rules.reload(policy(OLD, false)?, &mut datapath.attachment)?;
                attempts += 1;
            }
            let Some(call) = call else { break };
            failed.insert(call);
        }
        assert_covers(&failed, &["PROG_LOAD", "LINK_CREATE", "LINK_UPDATE", "OBJ_PIN", "file"]);
        Ok(())
    })
}

/// The new agent keeps one interface, gives up one and adds one.
fn adoption_fails_at_any_step(max_keys: u32, calls: &[&str]) -> Result<()> {
    Scene::run(|scene| {
        let (mut failed, mut earlier) = (BTreeSet::new(), None);
        for position in 0.. {
            let (drained, entries, rules) = match earlier.take() {
                Some(earlier) => earlier,
                None => {
                    detach(Path::new(PIN))?;
                    scene.start(&mut load(OLD, false, MAX_KEYS)?, &[0, 1])?;
                    (scene.drained_source()?, pin_entries()?, pinned_rules()?.0)
                }
            };
            let mut datapath = load(NEW, false, max_keys)?;
            let (outcome, call) =
                with_fault(position, is_step, || scene.start(&mut datapath, &[0, 2]))?;
            // From here on there is no agent, so only what is pinned limits.
            drop(datapath);
            if outcome.is_err() {
                // A child that another test is starting holds every link for a moment, even a dropped one.
                let is_free = || Ok(xdp::attached(&scene.pair.server, "server2")?.is_none());
                wait_until("the new link to go", is_free)?;
            }
            let expected = match outcome {
                Ok(()) => [vec![NEW], vec![], vec![NEW]],
                Err(_) => [vec![OLD], vec![OLD], vec![]],
            };
            assert_eq!(scene.limited()?, expected, "{call:?} {outcome:?}");
            assert_eq!(scene.arriving(drained, 0, KEPT)?, 0, "{call:?}");
            if outcome.is_err() {
                assert_eq!((&pinned_rules()?.0, &pin_entries()?), (&rules, &entries), "{call:?}");
                // The next attempt must find this bucket in the pin, where the old program put it.
                earlier = Some((scene.drained_source()?, entries, rules));
            }
            let Some(call) = call else { break };
            failed.insert(call);
        }
        assert_covers(&failed, calls);
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_adoption_that_fails_at_any_step_leaves_the_earlier_pin_in_force() -> Result<()> {
    adoption_fails_at_any_step(MAX_KEYS, &["LINK_CREATE", "LINK_UPDATE", "LINK_DETACH", "OBJ_PIN"])
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn so_does_one_that_copies_the_buckets_to_a_larger_table() -> Result<()> {
    adoption_fails_at_any_step(2 * MAX_KEYS, &["LINK_UPDATE", "MAP_LOOKUP_BATCH", "PROG_TEST_RUN"])
}

/// The first release pinned its links without their programs, so a swap cannot be undone.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_failed_adoption_of_a_pin_without_programs_leaves_every_interface_limited() -> Result<()> {
    Scene::run(|scene| {
        scene.start(&mut load(OLD, false, MAX_KEYS)?, &[0, 1])?;
        let drained = scene.drained_source()?;
        for name in pin_entries()?.iter().filter(|name| name.starts_with("program-")) {
            fs::remove_file(Path::new(PIN).join(name))?;
        }

        let mut datapath = load(NEW, false, MAX_KEYS)?;
        let is_swap = |call: &str| call == "LINK_UPDATE";
        let (outcome, _) = with_fault(1, is_swap, || scene.start(&mut datapath, &[0, 1]))?;
        drop(datapath);
        let said = format!("{:#}", outcome.expect_err("the second swap was failed"));
        assert!(said.contains("part of the change stays"), "{said}");
        assert!(said.contains("Each interface is still limited"), "{said}");
        assert_eq!(scene.limited()?, [vec![NEW], vec![OLD], vec![]]);

        scene.start(&mut load(NEW, false, MAX_KEYS)?, &[0, 1])?;
        assert_eq!(scene.limited()?, [vec![NEW], vec![NEW], vec![]]);
        assert_eq!(scene.arriving(drained, 0, KEPT)?, 0);
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_failed_adoption_leaves_no_debt_by_its_own_limits() -> Result<()> {
    Scene::run(|scene| {
        let load = |rate| {
            let rule = format!("[[rule]]\nport = {KEPT}\nkey = 'all'\nrate = '{rate}'");
            let policy = Arc::new(config_from_toml(&rule).policy);
            Datapath::load(policy, Options::new(MAX_KEYS), Some(Path::new(PIN)))
        };
        scene.start(&mut load("1000/s")?, &[0])?;
        let (mut strict, source) = (load("1/day")?, scene.new_source());
        let (links, scene) = (scene.links.clone(), parking_lot::Mutex::new(scene));
        let interfaces = links.iter().map(|link| Interface::named(&link.server_iface));
        let interfaces: Vec<_> = interfaces.collect::<Result<_>>()?;
        let placement = Placement { mode: Mode::Native, explain: |_, _, error| error.to_string() };
        // By the swap, the new program is on the other two links.
        let spend_and_fail = |call: &str| {
            call == "LINK_UPDATE"
                && scene.lock().arriving(source, 1, KEPT).is_ok_and(|count| count == 1)
        };
        let start = || strict.rules.start(&mut strict.attachment, &interfaces, placement);
        assert!(with_fault(0, spend_and_fail, start)?.0.is_err());
        drop(strict);
        assert_eq!(scene.lock().arriving(source, 0, KEPT)?, 2);
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_ban_or_unban_that_the_kernel_refuses_is_neither_listed_nor_stored() -> Result<()> {
    Scene::run(|scene| {
        let folder = tempfile::tempdir()?;
        let Config { agent, .. } = config_from_toml(&format!("state_dir = {:?}", folder.path()));
        let mut datapath = load(OLD, false, MAX_KEYS)?;
        scene.start(&mut datapath, &[0])?;
        let (mut bans, source) =
            (Bans::restore(&agent.state_dir, datapath.bans)?, scene.new_source());
        let is_stored = || {
            let journal = fs::read_to_string(folder.path().join("lists.jsonl")).unwrap_or_default();
            anyhow::Ok(journal.lines().last().is_some_and(|line| line.contains("add")))
        };
        for (call, is_banned) in [("MAP_UPDATE_BATCH", false), ("MAP_DELETE_ELEM", true)] {
            for position in 0.. {
                let (outcome, failed) = with_fault(
                    position,
                    |name| name == call,
                    || match is_banned {
                        false => bans.add(ListKind::Ban, &[source.into()], None, Terms::default()),
                        true => bans
                            .remove(ListKind::Ban, Some(&[source.into()]), Choice::default())
                            .map(drop),
                    },
                )?;
                let expected = is_banned == outcome.is_err();
                assert_eq!(
                    (bans.page(ListKind::Ban, None, 9).0.len() == 1, is_stored()?),
                    (expected, expected)
                );
                if failed.is_none() {
                    assert!(position > 0, "no {call} was failed");
                    break;
                }
            }
        }
        assert_eq!(scene.arriving(source, 0, NEW)?, 2);
        Ok(())
    })
}
