//! The checks that concern no one interface.

use std::path::Path;

use anyhow::Result;
use limiter_policy::{Config, Flags, Mode, Policy, text::Printable};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use super::{
    problem::Problem,
    report::{DoctorReport, Status},
};
use crate::{
    datapath::{Options, Simulator, missing_features},
    host::{
        kernel::{self, Kernel, has_tcx},
        privileges,
    },
};

pub fn check_kernel(report: &mut DoctorReport) {
    if let Err(error) = kernel::check_preemption() {
        let fix = "boot a kernel that is not a real-time one";
        report.add(Status::Problem, [Problem::new(error.to_string(), fix)]);
    }
    let missing = missing_features();
    if missing.is_empty() {
        report.ok(Kernel::named().to_string());
    }
    for feature in missing {
        let status = if feature.is_always_needed { Status::Problem } else { Status::Warning };
        report.add(
            status,
            [Problem::new(
                feature.to_string(),
                format!("use a kernel that has it, such as {}", Kernel::OLDEST),
            )],
        );
    }
}

/// `policy` is `None` if the rules are not known.
pub fn check_requests(report: &mut DoctorReport, policy: Option<&Policy>) {
    if !has_tcx() && policy.is_none_or(Policy::counts_requests) {
        let problem = Problem::new(
            format!(
                "unit = \"requests\" needs {} or later: this kernel lacks TCX",
                Kernel::WITH_TCX
            ),
            "upgrade the kernel, or count connections",
        );
        report.add(if policy.is_some() { Status::Problem } else { Status::Warning }, [problem]);
    }
}

pub fn check_loading(report: &mut DoctorReport, mut modes: Vec<Mode>) {
    if let Err(error) = privileges::check() {
        let cause = "privileges are missing, so the programs were not tried";
        return report.add(Status::Problem, [Problem::new(cause, error.to_string())]);
    }
    report.ok("privileges suffice");
    modes.sort_by_key(|&mode| mode as u8);
    modes.dedup();
    for mode in modes {
        match load(mode) {
            Ok(()) => report.ok(format!("the kernel accepts the program for {mode} mode")),
            Err(error) => report.add(Status::Problem, [Problem::new(
                format!("the kernel refuses the program for {mode} mode: {error:#}"),
                format!("use {} or later with CONFIG_BPF_SYSCALL, outside any user namespace or sandbox that forbids bpf()", Kernel::OLDEST),
            )]),
        }
    }
}

fn load(mode: Mode) -> Result<()> {
    let words = ["--port", "80", "--rate", "10", "--max-keys", "1024"];
    let config = Config::load(&Flags::from_words(words)?)?;
    Simulator::in_mode(mode, config.policy, Options::sized(config.agent.max_keys)).map(drop)
}

pub fn check_bpffs(report: &mut DoctorReport, pin: Option<&Path>) -> Result<()> {
    let folder = std::path::absolute(pin.unwrap_or(Path::new("/sys/fs/bpf")))?;
    let name = Printable(&folder.to_string_lossy()).to_string();
    let nearest = folder.ancestors().find_map(|folder| statfs(folder).ok());
    if nearest.is_some_and(|found| found.filesystem_type() == BPF_FS_MAGIC) {
        report.ok(format!("{name} is on a bpffs"));
    } else if pin.is_none() {
        report.ok(format!("{name} is not a bpffs, which only --pin needs"));
    } else {
        report.add(
            Status::Problem,
            [Problem::new(
                format!("{name} is not on a bpffs"),
                "use a folder under /sys/fs/bpf, after `mount -t bpf bpf /sys/fs/bpf` if need be",
            )],
        );
    }
    Ok(())
}
