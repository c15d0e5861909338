//! Installing what is missing, and saying so.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::Purpose::{
    ArmVm, Bench, Debian, Demo, Fleet, Packaging, Replies, Shipped, Static, Test, Vm, Web,
};
use crate::{host, services};

/// This version borrows rustc's LLVM. Later ones need one on the system.
const BPF_LINKER_VERSION: &str = "0.10.4";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Test,
    Demo,
    /// The demos in which the agent answers.
    Replies,
    /// The demo with nginx.
    Web,
    Fleet,
    Bench,
    Vm,
    /// A guest with an arm64 processor.
    ArmVm,
    /// Building with musl.
    Static,
    Packaging,
    /// Running each package.
    Shipped,
    Debian,
}

struct Package {
    /// Its name in Debian and Ubuntu.
    name: &'static str,
    /// The package counts as installed when this program is.
    program: &'static str,
    needed_for: &'static [Purpose],
}

const PACKAGES: &[Package] = &[
    Package {
        name: "iproute2",
        program: "ip",
        needed_for: &[Test, Demo, Replies, Web, Fleet, Bench, Vm, Shipped],
    },
    Package { name: "ethtool", program: "ethtool", needed_for: &[Test, Replies, Web, Bench, Vm] },
    Package { name: "tcpdump", program: "tcpdump", needed_for: &[Test] },
    Package { name: "wireshark-common", program: "editcap", needed_for: &[Test] },
    Package { name: "prometheus", program: "promtool", needed_for: &[Test] },
    Package { name: "fail2ban", program: "fail2ban-server", needed_for: &[Test] },
    Package { name: "bpftool", program: "bpftool", needed_for: &[Test] },
    Package { name: "nftables", program: "nft", needed_for: &[Test, Bench, Vm] },
    Package { name: "redis-server", program: "redis-server", needed_for: &[Test, Fleet, Bench] },
    Package { name: "openssl", program: "openssl", needed_for: &[Test] },
    Package { name: "nginx", program: "nginx", needed_for: &[Test, Web, Bench] },
    Package { name: "caddy", program: "caddy", needed_for: &[Test] },
    Package { name: "ngtcp2-client", program: "gtlsclient", needed_for: &[Test] },
    Package { name: "wrk", program: "wrk", needed_for: &[Test, Bench] },
    Package { name: "curl", program: "curl", needed_for: &[Test, Web] },
    Package { name: "bind9-dnsutils", program: "dig", needed_for: &[Test, Replies] },
    Package { name: "dnsmasq-base", program: "dnsmasq", needed_for: &[Test, Replies] },
    Package { name: "python3", program: "python3", needed_for: &[Test] },
    Package { name: "wireguard-tools", program: "wg", needed_for: &[Vm] },
    Package { name: "iptables", program: "iptables", needed_for: &[Test, Bench] },
    Package { name: "qemu-system-x86", program: "qemu-system-x86_64", needed_for: &[Vm, Debian] },
    Package { name: "busybox-static", program: "busybox", needed_for: &[Vm, Shipped] },
    Package { name: "kmod", program: "depmod", needed_for: &[Vm] },
    Package { name: "dpkg-dev", program: "dpkg-shlibdeps", needed_for: &[Test, Packaging, Debian] },
    Package { name: "debootstrap", program: "debootstrap", needed_for: &[Debian] },
    Package { name: "e2fsprogs", program: "mke2fs", needed_for: &[Debian] },
    Package { name: "systemd", program: "systemd-analyze", needed_for: &[Test] },
    Package { name: "qemu-system-arm", program: "qemu-system-aarch64", needed_for: &[ArmVm] },
    Package { name: "musl-tools", program: "musl-gcc", needed_for: &[Static] },
    #[cfg(target_arch = "x86_64")]
    Package {
        name: "gcc-aarch64-linux-gnu",
        program: "aarch64-linux-gnu-gcc",
        needed_for: &[Static],
    },
    #[cfg(target_arch = "aarch64")]
    Package {
        name: "gcc-x86-64-linux-gnu",
        program: "x86_64-linux-gnu-gcc",
        needed_for: &[Static],
    },
    Package { name: "rpm", program: "rpmbuild", needed_for: &[Test, Packaging, Shipped] },
    Package { name: "podman", program: "podman", needed_for: &[Shipped] },
    Package { name: "runc", program: "runc", needed_for: &[Shipped] },
    Package { name: "cpio", program: "cpio", needed_for: &[Vm] },
];

/// Installs what building the kernel program takes.
pub fn install_toolchain() -> Result<()> {
    let sysroot = host::output(Command::new("rustc").args(["--print", "sysroot"]))?;
    if !Path::new(&sysroot).join("lib/rustlib/src/rust/library").is_dir() {
        eprintln!("Installing rust-src with rustup: the kernel program needs `core` built for BPF");
        host::run(Command::new("rustup").args(["component", "add", "rust-src"]))
            .context("rust-src is missing; without rustup, install your distribution's package")?;
    }

    let linker = host::output(Command::new("bpf-linker").arg("--version"));
    if !linker.is_ok_and(|version| version.split_whitespace().any(|w| w == BPF_LINKER_VERSION)) {
        eprintln!("Installing bpf-linker {BPF_LINKER_VERSION} with cargo (about a minute)");
        let install = format!("install bpf-linker --version {BPF_LINKER_VERSION} --locked");
        host::run(&mut host::cargo(&install))?;
    }
    Ok(())
}

/// Installs the system packages that `purpose` needs and this machine lacks.
pub fn install_packages(purpose: Purpose) -> Result<()> {
    let missing: Vec<_> = PACKAGES
        .iter()
        .filter(|package| package.needed_for.contains(&purpose))
        .filter(|package| !host::has_program(package.program))
        .map(|package| package.name)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(", ");
    ensure!(
        host::has_program("apt-get"),
        "missing: {names} (as Debian names them). This system has no apt-get, so install them \
         with its own package manager, then run this again"
    );
    eprintln!("Installing with apt-get: {names}");
    host::run(apt_get().arg("update"))?;
    services::keep_off(&missing, || {
        host::run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(&missing))
    })
}

fn apt_get() -> Command {
    // Through `env`, because sudo clears the environment.
    let mut command = host::as_root("env");
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command
}
