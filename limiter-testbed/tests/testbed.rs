//! The promises that other tests lean on without checking.

use std::fs;
use std::path::Path;

use anyhow::Result;
use limiter_testbed::xdp::{self, Mode, Program};
use limiter_testbed::{Family, Namespace, PacketSender, Pair, Process, Sandbox, UdpSink, frames};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_link_delivers_everything_unless_a_program_drops_it() -> Result<()> {
    let pair = Pair::new()?;
    let mut sink = UdpSink::bind(&pair.server, 7)?;
    let sender = PacketSender::open(&pair.client, "client0")?;
    let send = || {
        Family::BOTH.into_iter().try_for_each(|family| {
            let from = (pair.link.client_ip(family, 0), 1000).into();
            sender.repeat(&frames::udp(from, pair.link.server(family, 7), b"x"), 1500)?;
            pair.send_udp(family, 3, 7, 500)
        })
    };
    for mode in [Mode::Native, Mode::Generic] {
        let _dropping = Program::drop_all()?.attach(&pair.server, "server0", mode)?;
        assert_eq!(xdp::attached(&pair.server, "server0")?.map(|found| found.mode), Some(mode));
        send()?;
        assert_eq!(sink.count()?, 0);
    }
    let _passing = Program::pass_all()?.attach(&pair.server, "server0", Mode::Native)?;
    send()?;
    assert_eq!(sink.wait_for(4000)?, 4000);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_child_outlives_the_thread_that_started_it_but_not_its_guard() -> Result<()> {
    let namespace = Namespace::new()?;
    let mut child = namespace.run(|| {
        let mut sleep = namespace.command("sleep");
        sleep.arg("60");
        Process::spawn(sleep)
    })?;
    namespace.exec("sleep", "0.1")?;
    assert!(child.is_running()?);
    let entry = format!("/proc/{}", child.id());
    drop(child);
    assert!(!Path::new(&entry).exists());
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_sandbox_has_its_own_files_and_interfaces() -> Result<()> {
    let pair = Pair::new()?;
    let ls = Sandbox::new("/bin/ls", &pair.server)?;
    fs::write(ls.host_path("/run/note"), "")?;
    assert_eq!(ls.run("/run")?.success()?, "note\n");
    assert_eq!(ls.run("/var/lib")?.success()?, "");
    assert!(ls.run("/sys/class/net")?.success()?.contains("server0"));
    Ok(())
}
