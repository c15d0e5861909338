//! `cargo xtask debian`: the package's whole life, under a real systemd. `life.sh` is the story.

mod image;

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use limiter_testbed::{Process, Release};

use crate::vm::guest;
use crate::{architecture::Architecture, host, package};

const TIME_LIMIT: Duration = Duration::from_mins(30);
const LAST_WORDS: &str = "all steps passed";

pub fn run(agent: &Path) -> Result<()> {
    let system = image::obtain(&host::target_folder()?.join("vm/debian"))?;
    let work = tempfile::tempdir()?;
    let (work, job) = (work.path(), work.path().join("job"));
    fs::create_dir(&job)?;
    fs::rename(package::deb_of(agent, work)?, job.join("new.deb"))?;
    let first = *Release::ALL.first().context("nothing is released")?;
    fs::rename(package::deb_of_release(first, work)?, job.join("old.deb"))?;
    fs::write(job.join("run"), include_str!("life.sh"))?;
    image::make_disk(&job, &work.join("job.img"), "512M")?;

    let mut qemu = guest::machine(Architecture::X86);
    // Nothing is written to the disks' files, and a reboot still finds what was written.
    qemu.current_dir(work).arg("-snapshot");
    for disk in [system.join("root.img"), work.join("job.img")] {
        let file = disk.display().to_string().replace(',', ",,");
        qemu.args(["-drive", &format!("file={file},format=raw,if=virtio")]);
    }
    qemu.arg("-kernel").arg(system.join("vmlinuz")).arg("-initrd").arg(system.join("initrd.img"));
    qemu.args(["-append", &format!("{} root=/dev/vda rw", guest::KERNEL_OPTIONS)]);
    // The console, and the story's own line.
    qemu.args(["-serial", "file:console", "-serial", "stdio"]);

    let (mut qemu, started, mut shown) = (Process::spawn(qemu)?, Instant::now(), 0);
    let story = loop {
        let (is_running, story) = (qemu.is_running()?, qemu.stdout()?);
        eprint!("{}", story.get(shown..).unwrap_or_default());
        shown = story.len();
        if !is_running {
            break story;
        } else if started.elapsed() > TIME_LIMIT {
            bail!("the guest is stuck:\n{}", fs::read_to_string(work.join("console"))?);
        }
        sleep(Duration::from_millis(200));
    };
    qemu.wait()?.success()?;
    ensure!(story.contains(LAST_WORDS), "a step failed");
    Ok(())
}
