//! Running a script under QEMU, with the host's files and no way out to a network.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::initramfs;
use super::kernel::Kernel;
use crate::architecture::Architecture;

const BOOT_LIMIT: Duration = Duration::from_secs(120);
/// Emulation is as slow as the host is busy, so a guest may take any time while its tests end.
const SILENCE_LIMIT: Duration = Duration::from_secs(15 * 60);

/// `panic=-1` ends a broken guest at once. The options after it only save time.
pub const KERNEL_OPTIONS: &str = "console=ttyS0 quiet loglevel=3 oops=panic panic=-1 \
    mitigations=off cryptomgr.notests no_timer_check tsc=reliable no5lvl init_on_alloc=0";

/// Native XDP refuses a card that may hand it merged or unchecksummed frames. A hub gives a card
/// one queue pair, which is enough: XDP then shares the sending queue with the stack.
const CARD: &str = "virtio-net-pci,romfile=,guest_csum=off,guest_tso4=off,guest_tso6=off,\
    guest_ecn=off,guest_ufo=off";

/// Runs a bash script as the guest's root. It must succeed. Its output is shown as it comes, and
/// returned.
pub fn run(kernel: &Kernel, script: &str) -> Result<String> {
    let share = tempfile::tempdir()?;
    let share = share.path();
    initramfs::write(kernel, &share.join("initramfs"))?;
    fs::write(share.join("session"), include_str!("session.sh"))?;
    fs::write(share.join("job"), script)?;

    let mut qemu = qemu(kernel, share).spawn().context("starting QEMU")?;
    let (mut printed, mut since) = (None, Instant::now());
    let exit = loop {
        if let Some(exit) = qemu.try_wait()? {
            break exit;
        }
        let length = fs::metadata(share.join("output")).ok().map(|output| output.len());
        if length != printed {
            (printed, since) = (length, Instant::now());
        }
        let (activity, limit) =
            if printed.is_some() { ("silent", SILENCE_LIMIT) } else { ("booting", BOOT_LIMIT) };
        if since.elapsed() > limit {
            qemu.kill()?;
            qemu.wait()?;
            bail!("the guest was still {activity} after {} s", limit.as_secs());
        }
        sleep(Duration::from_millis(50));
    };
    ensure!(exit.success(), "QEMU failed ({exit})");

    let status = fs::read_to_string(share.join("status")).context("the guest stopped early")?;
    ensure!(status.trim() == "0", "the guest's job failed with status {}", status.trim());
    Ok(String::from_utf8_lossy(&fs::read(share.join("output"))?).into_owned())
}

/// With no device, and so no network.
pub fn machine(architecture: Architecture) -> Command {
    let mut qemu = Command::new(format!("qemu-system-{}", architecture.name()));
    qemu.stdin(Stdio::null());
    match architecture {
        // QEMU takes the first accelerator that starts.
        Architecture::X86 if kvm_is_usable() => qemu.args(["-accel", "kvm", "-cpu", "max"]),
        Architecture::X86 => qemu.args(["-cpu", "max"]),
        // The processor of Graviton2 and of Ampere Altra.
        Architecture::Arm64 => qemu.args(["-machine", "virt", "-cpu", "neoverse-n1"]),
    };
    qemu.args(["-accel", "tcg", "-smp", "2", "-m", "2G"]);
    qemu.args(["-nodefaults", "-display", "none", "-nic", "none"]);
    qemu
}

fn qemu(kernel: &Kernel, share: &Path) -> Command {
    let mut qemu = machine(kernel.architecture);
    qemu.current_dir(share).args(["-no-reboot", "-serial", "stdio"]);
    qemu.arg("-kernel").arg(kernel.image());
    let options = match kernel.architecture {
        Architecture::X86 => KERNEL_OPTIONS.to_owned(),
        Architecture::Arm64 => KERNEL_OPTIONS.replace("ttyS0", "ttyAMA0"),
    };
    qemu.args(["-initrd", "initramfs", "-append", &options]);
    for export in ["path=/,mount_tag=host,readonly=on", "path=.,mount_tag=share"] {
        qemu.args(["-virtfs", &format!("local,{export},security_model=none,multidevs=remap")]);
    }
    // The guest's eth0 and eth1, which reach only each other.
    for card in 0..2 {
        qemu.args(["-netdev", &format!("hubport,id=port{card},hubid=0")]);
        qemu.args(["-device", &format!("{CARD},netdev=port{card}")]);
    }
    qemu
}

/// Some sandboxes offer a /dev/kvm with no hardware behind it, on which a stock kernel hangs.
fn kvm_is_usable() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
