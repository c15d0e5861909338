//! Why an interface will not take the program, and what to do about it.

use std::io;

use crate::{interfaces::Interface, policy::Mode};

/// A clause that gives the cause and the remedy of a failed attach.
pub fn why_refused(interface: &Interface, mode: Mode, error: &io::Error) -> String {
    let name = &interface.name;
    match (mode, error.raw_os_error()) {
        (Mode::Tc, Some(libc::EINVAL)) => {
            "before Linux 6.6 a tc program would outlive the agent, so there is no tc mode"
                .to_owned()
        }
        (_, Some(libc::EBUSY | libc::EEXIST)) => {
            format!("{name} has another XDP program, which was left alone; use --mode tc beside it")
        }
        (Mode::Native, _) => format!("its driver refused native XDP ({error}); use --mode generic"),
        _ => format!("the kernel refused {mode} mode ({error})"),
    }
}
