//! One load of the embedded kernel object.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::Map,
    programs::{Program, ProgramError, SchedClassifier, TcAttachType, tc},
};
use bytemuck::Pod;
use limiter_common::settings::Frozen;

use super::sys::{self, Table};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/limiter.o"));

pub struct Object(Ebpf);

impl Object {
    /// Creates the maps. Programs are verified when they are first asked for.
    ///
    /// `policy` is the start of a [`Frozen`], whose rest is zeros.
    pub fn load(sizes: &[(&str, u32)], policy: &[u8]) -> Result<Self> {
        let mut policy = policy.to_vec();
        policy.resize(size_of::<Frozen>(), 0);
        let mut loader = EbpfLoader::new();
        // The programs read no kernel structures, so the kernel's own types can be freed.
        loader.btf(None);
        crate::memory::release_freed();
        for &(map, entries) in sizes {
            loader.map_max_entries(map, entries);
        }
        loader.override_global("POLICY", &*policy, true);
        loader.load(OBJECT).map(Self).context("cannot create the kernel's maps")
    }

    pub fn map(&self, name: &str) -> Result<BorrowedFd<'_>> {
        match self.0.map(name) {
            Some(
                Map::Array(map)
                | Map::HashMap(map)
                | Map::LpmTrie(map)
                | Map::LruHashMap(map)
                | Map::PerCpuArray(map)
                | Map::RingBuf(map),
            ) => Ok(map.fd().as_fd()),
            _ => bail!("the kernel program has no map {name}"),
        }
    }

    pub fn table<K: Pod, V: Pod>(&self, name: &str) -> Result<Table<K, V>> {
        Table::new(self.map(name)?.try_clone_to_owned()?).with_context(|| format!("map {name}"))
    }

    /// Has the programs use `map` in place of the one that was created for them.
    pub fn share(&self, name: &str, map: BorrowedFd) -> Result<()> {
        Ok(sys::substitute(self.map(name)?, map)?)
    }

    pub fn program(&mut self, name: &str) -> Result<OwnedFd> {
        let program = self.0.program_mut(name).with_context(|| format!("no program {name}"))?;
        let loaded = match program {
            Program::Xdp(program) => program.load(),
            Program::SchedClassifier(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        match loaded {
            Ok(()) | Err(ProgramError::AlreadyLoaded) => {
                Ok(program.fd()?.as_fd().try_clone_to_owned()?)
            }
            Err(error) => Err(refusal(name, error)),
        }
    }

    /// How many instructions the verifier went through for a program.
    pub fn verifier_cost(&mut self, name: &str) -> Result<u32> {
        self.program(name)?;
        let program = self.0.program(name).with_context(|| format!("no program {name}"))?;
        program.info()?.verified_instruction_count().context("the kernel does not say")
    }

    pub fn program_names(&self) -> Vec<String> {
        self.0.programs().map(|(name, _)| name.to_owned()).collect()
    }

    /// Attaches a TC program to the ingress of a device that ends with this process.
    pub fn attach_to_own_device(&mut self, name: &str, device: &str) -> Result<()> {
        self.program(name)?;
        if crate::doctor::lacks_tcx() {
            tc::qdisc_add_clsact(device)?;
        }
        let program = self.0.program_mut(name).with_context(|| format!("no program {name}"))?;
        <&mut SchedClassifier>::try_from(program)?.attach(device, TcAttachType::Ingress)?;
        Ok(())
    }

    pub fn take_logger(&mut self) -> Result<super::Diagnostics> {
        Ok(aya_log::EbpfLogger::init(&mut self.0)?)
    }
}

/// The verifier's log runs to megabytes, and its reason is at the end.
fn refusal(name: &str, error: ProgramError) -> anyhow::Error {
    const LINES_SHOWN: usize = 24;
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    let log = verifier_log.to_string();
    log::trace!("{log}");
    let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("subprog ")).collect();
    let end = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
    anyhow::anyhow!(
        "the kernel refused {name} ({io_error}); limiter needs Linux 6.1 or later\n{end}"
    )
}
