//! What the real binary does after a panic, on a stalled disk, and when the clock is stepped. `faults.c` causes those.

use std::{
    fs,
    io::{self, Write},
    process::Command,
};

use anyhow::{Result, ensure};
use limiter_testbed::{Agent, Family::V4, Pair, Process, Sandbox, Signal, UdpSink, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_limiter-agent");
const PORT: u16 = 8080;
const TEN_AN_HOUR: &str = "--iface server0 --port 8080 --rate 10/hour";
const STATE_DIR: &str = "--state-dir /var/lib/limiter";

struct FaultyAgent {
    pair: Pair,
    sandbox: Sandbox,
    process: Process,
}

impl FaultyAgent {
    fn start(flags: &str) -> Result<Self> {
        let pair = Pair::new()?;
        let sandbox = Sandbox::new(BINARY, &pair.server)?;
        fs::create_dir(sandbox.host_path("/run/faults"))?;
        fs::write(sandbox.host_path("/run/faults.c"), include_str!("faults.c"))?;
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-o"]).arg(sandbox.host_path("/run/faults.so"));
        ensure!(compile.arg(sandbox.host_path("/run/faults.c")).status()?.success(), "cc failed");

        let args = format!("LD_PRELOAD=/run/faults.so {BINARY} {TEN_AN_HOUR} {flags}");
        let process = Process::spawn(sandbox.command_for("env", &args))?;
        let agent = Self { pair, sandbox, process };
        agent.wait_for_log("ready on")?;
        Ok(agent)
    }

    fn arm(&self, fault: &str) -> Result<()> {
        Ok(fs::write(self.sandbox.host_path(&format!("/run/faults/{fault}")), "")?)
    }

    /// The supervisor reads the clock too, so this first waits until the thread is in its own loop.
    fn arm_thread(&self, name: &str) -> Result<()> {
        wait_until(&format!("{name} to poll its ring"), || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.process.id()))?;
            Ok(threads.flatten().any(|thread| {
                let read = |file| fs::read_to_string(thread.path().join(file)).unwrap_or_default();
                read("comm").trim() == name
                    && read("syscall").starts_with(&format!("{} ", libc::SYS_ppoll))
            }))
        })?;
        self.arm(name)
    }

    fn disarm(&self, fault: &str) -> Result<()> {
        Ok(fs::remove_file(self.sandbox.host_path(&format!("/run/faults/{fault}")))?)
    }

    fn get(&self, path: &str) -> Result<String> {
        let address = Agent::DEFAULT_METRICS;
        let mut stream = self.pair.server.connect(address.ip(), address)?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        Ok(io::read_to_string(stream)?)
    }

    fn wait_for_log(&self, text: &str) -> Result<()> {
        wait_until(&format!("{text:?} in the log"), || Ok(self.process.stderr()?.contains(text)))
    }

    fn run(&self, command: &str) -> Result<String> {
        self.sandbox.run(command)?.success()
    }

    fn assert_meets_a_bug(&self, command: &str) -> Result<()> {
        let outcome = self.sandbox.run(command)?;
        assert_eq!(outcome.status.code(), Some(1));
        assert!(outcome.stderr.contains("the agent met a bug"), "{}", outcome.stderr);
        self.wait_for_log("task control failed to answer a request: panic")
    }

    /// It must stop by itself and in order, and give `reason` in its log and its event file.
    fn assert_stops_because(&mut self, reason: &str) -> Result<()> {
        let outcome = self.process.wait()?;
        assert_eq!(outcome.status.code(), Some(1), "{}", outcome.stderr);
        let error = format!("error: stopped, because {reason}");
        assert!(outcome.stderr.contains(&error), "{}", outcome.stderr);
        assert!(outcome.stdout.contains("default: "), "no totals in {:?}", outcome.stdout);
        let events = self.run(&format!("events {STATE_DIR}"))?;
        assert!(events.contains(&format!("ended the limits, because {reason}")), "{events}");
        Ok(())
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_panic_under_an_ordinary_lock_loses_only_its_own_event() -> Result<()> {
    let mut agent = FaultyAgent::start("")?;
    // The event file of bans is written under the lock that every event needs.
    agent.arm("bans")?;
    agent.run("refill 192.0.2.1")?;
    agent.wait_for_log("task events died, and restarts")?;
    for command in ["refill 192.0.2.2", "ban 192.0.2.3", "status", "reload"] {
        agent.run(command)?;
    }
    wait_until("the later events", || Ok(agent.run("events --json")?.contains("192.0.2.3")))?;
    assert!(agent.run("events --json")?.contains("task_failed"));
    agent.process.signal(Signal::SIGTERM)?;
    agent.process.wait()?.success().map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_panic_in_the_middle_of_a_ban_stops_the_agent_and_stores_nothing() -> Result<()> {
    let mut agent = FaultyAgent::start("")?;
    agent.run("ban 192.0.2.1")?;
    agent.arm("lists")?;
    agent.assert_meets_a_bug("ban 192.0.2.2")?;
    agent.assert_stops_because("task ban_expiry died: a panic may have left the bans")?;
    let bans = agent.run(&format!("list {STATE_DIR}"))?;
    assert!(bans.contains("192.0.2.1") && !bans.contains("192.0.2.2"), "{bans}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_thread_is_restarted_until_it_has_died_five_times() -> Result<()> {
    let mut agent = FaultyAgent::start("--max-open 5")?;
    for pause in [100, 200, 400, 800] {
        agent.arm_thread("conn_tracer")?;
        agent.wait_for_log(&format!("task conn_tracer died, and restarts in {pause}ms: panic"))?;
        agent.run("reload")?;
    }
    agent.arm_thread("conn_tracer")?;
    agent.assert_stops_because("task conn_tracer died 5 times in a row: panic")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_death_of_the_releaser_stops_the_agent_and_delivers_what_it_held() -> Result<()> {
    let mut agent = FaultyAgent::start("--algorithm leaky-bucket --burst 10")?;
    let mut sink = UdpSink::bind(&agent.pair.server, PORT)?;
    agent.pair.send_udp(V4, 0, PORT, 5)?;
    assert_eq!(sink.wait_for(1)?, 1, "the other four wait for minutes");
    agent.arm_thread("releaser")?;
    agent.assert_stops_because("task releaser died: panic")?;
    assert_eq!(sink.wait_for(5)?, 5);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stalled_disk_is_reported_and_holds_up_only_the_bans() -> Result<()> {
    let mut agent = FaultyAgent::start("")?;
    agent.arm("stall")?;
    let mut ban = Process::spawn(agent.sandbox.command("ban 192.0.2.1"))?;
    assert_eq!(agent.pair.arriving(V4, 0, PORT, 25)?, 10);
    wait_until("the metric", || Ok(agent.get("/metrics")?.contains("\nlimiter_disk_stalled 1")))?;
    agent.run("reload")?;
    for said in [agent.get("/healthz")?, agent.run("status")?, agent.sandbox.run("list")?.stderr] {
        assert!(said.contains("the disk is stalled"), "{said}");
    }
    agent.disarm("stall")?;
    ban.wait()?.success()?;
    wait_until("the metric", || Ok(agent.get("/metrics")?.contains("\nlimiter_disk_stalled 0")))?;
    wait_until("the queued events", || Ok(agent.run("events")?.contains("nothing to read again")))?;

    agent.arm("stall")?;
    agent.process.signal(Signal::SIGTERM)?;
    agent.process.wait()?.success().map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_step_of_the_wall_clock_does_not_change_how_long_a_ban_lasts() -> Result<()> {
    let mut agent = FaultyAgent::start("")?;
    let assert_left = |list: &str| {
        let list = agent.sandbox.report(list)?;
        let left = list["bans"][0]["seconds_left"].as_f64().unwrap_or_default();
        ensure!((3500.0..=3600.0).contains(&left), "{list}");
        Ok(())
    };
    let stored =
        || anyhow::Ok(fs::read_to_string(agent.sandbox.host_path("/var/lib/limiter/lists.jsonl"))?);
    agent.run(&format!("ban {} --for 1h", agent.pair.link.client_ip(V4, 0)))?;
    let before = stored()?;
    agent.arm("tomorrow")?;
    // The file has to follow the wall clock, which is all that a reboot keeps.
    wait_until("the file to be rewritten", || Ok(stored()? != before))?;
    assert_left("list")?;
    assert_eq!(agent.pair.arriving(V4, 0, PORT, 1)?, 0);
    agent.process.signal(Signal::SIGKILL)?;
    agent.process.wait()?;
    // These run without the fault, so for them the clock has been stepped back.
    assert_left(&format!("list {STATE_DIR}"))?;
    let _next = Agent::start_in(&agent.sandbox, TEN_AN_HOUR)?;
    assert_left("list")
}
