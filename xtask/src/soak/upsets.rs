//! What happens to the fleet. The first node is never killed, so that its counters and memory tell.

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, Fleet, Node, Redis, Signal, wait_until};

use super::NODES;
use super::load::{FORGED_PORT, LEAKY, LOCAL, Load, RATE, SHARED};

const CONFIG: &str = "/run/limiter.toml";
/// The forged flood overflows this several times a second.
const MAX_KEYS: u32 = 4096;
/// The burst is a second of the rate.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Upset {
    Reload,
    BadReload,
    Ban,
    Kill,
    Flap,
    KillRedis,
    FreezeRedis,
}

pub struct Upsets<'a> {
    pub agents: Vec<Agent>,
    pub counts: BTreeMap<Upset, u32>,
    /// The most delayed packets that each node can have lost to the upsets.
    pub excused_losses: [u64; NODES],
    fleet: &'a Fleet,
    loads: &'a [Load<'a>],
    redis: Redis,
    dice: fastrand::Rng,
    started: Instant,
}

impl<'a> Upsets<'a> {
    pub fn new(fleet: &'a Fleet, loads: &'a [Load], seed: u64) -> Result<Self> {
        let (redis, dice) = (Redis::start(&fleet.hub, "")?, fastrand::Rng::with_seed(seed));
        let mut upsets = Self {
            agents: Vec::new(),
            counts: BTreeMap::new(),
            excused_losses: [0; NODES],
            fleet,
            loads,
            redis,
            dice,
            started: Instant::now(),
        };
        for (node, Node { sandbox, .. }) in fleet.nodes.iter().enumerate() {
            fs::create_dir(sandbox.host_path("/run/bpf"))?;
            sandbox.exec("mount", "-t bpf bpf /run/bpf")?;
            upsets.write_config(node)?;
            upsets.agents.push(upsets.start(node)?);
        }
        Ok(upsets)
    }

    fn start(&self, node: usize) -> Result<Agent> {
        let flags = format!(
            "--config {CONFIG} --pin /run/bpf/limiter --max-keys {MAX_KEYS} --redis redis://{}",
            Fleet::HUB
        );
        self.fleet.start(node, &flags)
    }

    /// The measured rules stay the same, in a new order and among others that change.
    fn write_config(&mut self, node: usize) -> Result<()> {
        let rule =
            |name, port, more: &str| format!("[[rule]]\nname = '{name}'\nport = {port}\n{more}\n");
        let rate = format!("rate = {RATE}");
        let mut rules = vec![
            rule("local", LOCAL, &rate),
            rule("shared", SHARED, &format!("{rate}\ncluster = true")),
            rule("leaky", LEAKY, &format!("{rate}\nalgorithm = 'leaky-bucket'")),
            rule(
                "forged",
                FORGED_PORT,
                &format!("rate = '{}/min'\ncluster = {}", self.dice.u8(1..), self.dice.bool()),
            ),
        ];
        rules.extend(
            self.dice.bool().then(|| rule("requests", LOCAL, "rate = 1\nunit = 'requests'")),
        );
        self.dice.shuffle(&mut rules);
        Ok(fs::write(self.fleet.nodes[node].sandbox.host_path(CONFIG), rules.concat())?)
    }

    pub fn next(&mut self) -> Result<()> {
        use Upset::*;
        let choices =
            [Reload, Reload, Reload, BadReload, Ban, Ban, Ban, Kill, Flap, KillRedis, FreezeRedis];
        let (upset, node) =
            (choices[self.dice.usize(..choices.len())], self.dice.usize(..self.agents.len()));
        let node = if upset == Kill { NODES - 1 } else { node };
        let (fleet, outage) = (self.fleet, Duration::from_millis(self.dice.u64(..3000)));
        let command = |words: &str| fleet.nodes[node].sandbox.run(words);
        *self.counts.entry(upset).or_default() += 1;
        eprintln!("{:4} s: {upset:?}, node {node}", self.started.elapsed().as_secs());
        match upset {
            Reload => {
                self.write_config(node).and_then(|()| command("reload")?.success().map(drop))?
            }
            BadReload => {
                fs::write(fleet.nodes[node].sandbox.host_path(CONFIG), "[[rule")?;
                anyhow::ensure!(!command("reload")?.status.success(), "a broken file was accepted");
                self.write_config(node)?;
            }
            Ban => {
                let prefix = format!("11.{}.0.0/16", self.dice.u8(..));
                let words = [
                    format!("ban {prefix} --for 5s"),
                    format!("ban {prefix}"),
                    format!("unban {prefix}"),
                ];
                command(&words[self.dice.usize(..words.len())])?.success()?;
            }
            Kill => self.kill(outage / 4)?,
            Flap => self.flap(node, outage / 4)?,
            KillRedis => {
                self.redis.kill()?;
                sleep(outage);
                self.redis.revive()?;
            }
            FreezeRedis => {
                self.redis.signal(Signal::SIGSTOP)?;
                sleep(outage);
                self.redis.signal(Signal::SIGCONT)?;
            }
        }
        Ok(())
    }

    fn kill(&mut self, outage: Duration) -> Result<()> {
        let (node, killed) = (NODES - 1, Instant::now());
        self.agents.pop().expect("two nodes").stop(Signal::SIGKILL)?;
        // What it held, and what the kernel handed to it while it died.
        self.excused_losses[node] += most_due_in(LONGEST_HOLD + killed.elapsed());
        sleep(outage);
        self.agents.push(self.start(node)?);
        Ok(())
    }

    fn flap(&mut self, node: usize, outage: Duration) -> Result<()> {
        let (Node { sandbox, link, .. }, _paused) =
            (&self.fleet.nodes[node], self.loads[node].link.lock());
        let (server, iface) = (sandbox.namespace(), &link.server_iface);
        let unplugged = Instant::now();
        server.ip(&format!("link set {iface} down"))?;
        sleep(outage);
        server.ip(&format!(
            "link set {iface} up\nroute add 10.200.0.0/16 via {}",
            link.client_ip(V4, 0)
        ))?;
        // Nothing is sent meanwhile, so only what was already held can fall due.
        self.excused_losses[node] += most_due_in(unplugged.elapsed().min(LONGEST_HOLD));
        let show = format!("link show {}", link.client_iface);
        wait_until("the link to be up", || Ok(self.fleet.hub.ip(&show)?.contains("state UP")))
    }

    /// Whatever came before, every node is healthy in the end.
    pub fn calm(&self) -> Result<()> {
        self.agents.iter().try_for_each(|agent| {
            wait_until("the node to be healthy", || {
                Ok(agent.health()? == 200 && agent.metric("limiter_redis_up")? == 1)
            })
        })
    }
}

/// How many packets the leaky rule can release in `span`, with one at each end.
fn most_due_in(span: Duration) -> u64 {
    (RATE * span.as_secs_f64()) as u64 + 1
}
