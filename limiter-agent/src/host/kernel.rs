//! What the running kernel is, and what it can do.
//!
//! Its version says little: Red Hat's 5.14 has most of the BPF of 6.6. So the version is used only for advice.

use std::{
    fmt::{self, Display},
    io::Read,
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow, ensure};
use aya::programs::{ProgramError, SchedClassifier, TcAttachType};
use limiter_policy::Mode;

#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Kernel(pub u32, pub u32);

impl Kernel {
    pub const OLDEST: Self = Self(6, 1);
    pub const WITH_TCX: Self = Self(6, 6);

    /// What it calls itself.
    pub fn named() -> Self {
        let names = rustix::system::uname();
        let release = names.release().to_string_lossy();
        let mut numbers = release.split(|character: char| !character.is_ascii_digit());
        let mut next = || numbers.next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
        Self(next(), next())
    }

    /// The version whose features it has, as far as TCX tells. A kernel that was given TCX has newer drivers too.
    pub fn effective() -> Self {
        if has_tcx() { Self::named().max(Self::WITH_TCX) } else { Self::named().min(Self(6, 5)) }
    }

    /// The better of the two modes that need no support from the driver.
    pub fn driverless_mode(self) -> Mode {
        if self < Self::WITH_TCX { Mode::Generic } else { Mode::Tc }
    }
}

impl Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Linux {}.{}", self.0, self.1)
    }
}

/// Whether TC programs can be attached by a link, which ends with the agent.
pub fn has_tcx() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| match SchedClassifier::query_tcx("lo", TcAttachType::Ingress) {
        Ok(_) => true,
        Err(ProgramError::SyscallError(error)) if error.call != "bpf_prog_query" => true,
        Err(ProgramError::SyscallError(error))
            if error.io_error.raw_os_error() == Some(libc::EINVAL) =>
        {
            false
        }
        // The kernel answers only a process that may attach programs. Any other only gives advice.
        Err(_) => Kernel::named() >= Kernel::WITH_TCX,
    })
}

/// Each CPU has one context, which is safe only while nothing interrupts a program with another run.
pub fn check_preemption() -> Result<()> {
    // The same text as `uname -v`. Where /proc is hidden, that call is all there is.
    let version = std::fs::read_to_string("/proc/sys/kernel/version")
        .unwrap_or_else(|_| rustix::system::uname().version().to_string_lossy().into_owned());
    ensure!(
        !version.contains("PREEMPT_RT"),
        "this kernel is built with PREEMPT_RT, where one packet can interrupt the judging of another \
         and get its verdict; use a kernel without it"
    );
    Ok(())
}

/// Where a field is in one of the running kernel's structures. `None` if the kernel has no such structure.
pub fn offset_of(structure: &str, field: &str) -> Result<Option<u32>> {
    const TYPES: &str = "/sys/kernel/btf/vmlinux";
    struct Bytes(Vec<u8>);
    impl btfparse::Readable for Bytes {
        fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
            Ok(self.0.get(offset as usize..).unwrap_or_default().read_exact(buffer)?)
        }
    }
    let unreadable = |error| anyhow!("cannot read {TYPES}: {error:?}");
    let bytes = Bytes(std::fs::read(TYPES).with_context(|| format!("cannot read {TYPES}"))?);
    let types = btfparse::TypeInformation::new(&bytes).map_err(unreadable)?;
    let Some(id) = types.id_of(structure) else { return Ok(None) };
    match types.offset_of(id, field).map_err(unreadable)? {
        (_, btfparse::Offset::ByteOffset(offset)) => Ok(Some(offset)),
        _ => Err(anyhow!("{field} is a bit field")),
    }
}
