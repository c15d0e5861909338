//! What stands in the way of each mode.

use std::io;

use limiter_policy::{Mode, text::Printable};

use super::{drivers, facts::Facts, problem::Problem};
use crate::host::kernel::Kernel;

pub fn obstacles(facts: &Facts, mode: Mode) -> Vec<Problem> {
    match (mode, occupied(facts)) {
        (Mode::Tc, _) if facts.kernel < Kernel::WITH_TCX => vec![Problem {
            cause: "this kernel lacks TCX, which came with Linux 6.6 and is needed for tc mode"
                .into(),
            remedy: (!facts.is_auto).then(|| "upgrade the kernel, or use another mode".into()),
        }],
        (Mode::Native | Mode::Generic, Some(problem)) => vec![problem],
        (Mode::Native, None) => drivers::obstacles(facts),
        _ => Vec::new(),
    }
}

pub fn other_limiter(cause: String) -> Problem {
    Problem::new(
        cause,
        "stop that agent; if it is pinned, give the same --pin to take over, or run `limiter-agent detach --pin DIR`",
    )
}

fn occupied(facts: &Facts) -> Option<Problem> {
    let name = &facts.name;
    let cause = if let Some(holder) = &facts.xdp {
        if holder.is_limiter() {
            return Some(other_limiter(format!("{name} has a limiter's XDP program ({holder})")));
        }
        format!("{name} has another XDP program ({holder}), which is left alone")
    } else {
        let master = facts.master.as_ref().filter(|master| master.xdp_program.is_some())?;
        format!("{name} belongs to {}, which has an XDP program", Printable(&master.name))
    };
    Some(Problem::new(cause, beside(facts)))
}

fn beside(facts: &Facts) -> &'static str {
    if facts.kernel < Kernel::WITH_TCX {
        "stop what owns it, or upgrade to Linux 6.6 for --mode tc"
    } else {
        "use --mode tc beside it, or stop what owns it"
    }
}

/// Why the kernel gave `error`. Never empty.
pub fn refusal(facts: &Facts, mode: Mode, error: &io::Error) -> Vec<Problem> {
    let foreseen = obstacles(facts, mode);
    if !foreseen.is_empty() {
        return foreseen;
    }
    let (name, code) = (&facts.name, error.raw_os_error());
    let unforeseen = |remedy| Problem::new(format!("{name} refused {mode} mode ({error})"), remedy);
    vec![match (mode, code) {
        (_, Some(libc::ENODEV)) => Problem::new(format!("{name} has gone"), "see `ip link`"),
        (_, Some(libc::EMFILE)) => Problem::new(
            "the agent is at its limit of open files",
            "raise the hard limit, with `ulimit -Hn` or LimitNOFILE",
        ),
        (_, Some(libc::EPERM | libc::EACCES)) => {
            unforeseen("run as root, outside any sandbox that forbids bpf()")
        }
        (Mode::Native | Mode::Generic, Some(libc::EBUSY | libc::EEXIST)) => Problem::new(
            format!("{name}, or a device above it, has another XDP program, which is left alone"),
            beside(facts),
        ),
        (Mode::Native, Some(libc::ERANGE)) if facts.driver == "veth" => facts.not_native(
            format!("the MTU of {name}'s peer is too large for native XDP"),
            Some("lower it".to_owned()),
        ),
        (Mode::Native, _) => drivers::suspicion(facts).unwrap_or_else(|| {
            if code == Some(libc::EOPNOTSUPP) && !drivers::is_known(facts) {
                drivers::without_native(facts)
            } else {
                let fix = "look in `dmesg` for the driver's reason, often the MTU, LRO or queues";
                facts.not_native(unforeseen(fix).cause, Some(fix.to_owned()))
            }
        }),
        (Mode::Tc, _) => unforeseen("use a kernel with CONFIG_NET_XGRESS, or another mode"),
        _ => unforeseen("look in `dmesg` for the reason, or use --mode tc"),
    }]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refusal_has_a_remedy() {
        let facts = Facts { kernel: Kernel(6, 6), driver: "ice".to_owned(), ..Facts::default() };
        for mode in [Mode::Native, Mode::Generic, Mode::Tc] {
            for error in (1..134).map(io::Error::from_raw_os_error) {
                assert!(refusal(&facts, mode, &error)[0].remedy.is_some());
            }
        }
    }

    #[test]
    fn tc_mode_needs_linux_6_6() {
        let on = |kernel| obstacles(&Facts { kernel, ..Facts::default() }, Mode::Tc).len();
        assert_eq!([Kernel(6, 5), Kernel(6, 6), Kernel(6, 12)].map(on), [1, 0, 0]);
    }
}
