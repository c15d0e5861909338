//! One load of the embedded kernel object.
//!
//! aya makes its maps. It could share one between loads only through a pin, which needs a mounted
//! bpffs, so the programs are relocated here, with aya's own library, against the maps of our choice.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::Map,
    programs::{
        LinkOrder, SchedClassifier, TcAttachType,
        tc::{self, NlOptions, TcAttachOptions},
    },
};
use limiter_common::settings::{Frozen, Settings};

use super::{
    declared::{Maps, POLICY},
    folding::fold,
    probes::missing_features,
    sys,
};
use crate::host::kernel::has_tcx;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/limiter.o"));

/// Passes the kernel program's log lines on when it is flushed.
pub type Diagnostics = aya_log::EbpfLogger<&'static dyn log::Log>;

/// One that the verifier has accepted.
pub type Program = Arc<OwnedFd>;

pub struct Object {
    own: Ebpf,
    shared: BTreeMap<&'static str, OwnedFd>,
    /// The bytes of the [`Settings`] that the policy starts with.
    settings: Vec<u8>,
}

impl Object {
    /// Creates the maps. `policy` is the start of a [`Frozen`], whose rest is zeros.
    pub fn load(sizes: &[(&str, u32)], policy: &[u8]) -> Result<Self> {
        let mut policy = policy.to_vec();
        policy.resize(size_of::<Frozen>(), 0);
        let mut loader = EbpfLoader::new();
        // The programs read no kernel structures, so the kernel's own types can be freed.
        loader.btf(None);
        crate::host::memory::release_freed();
        for &(map, entries) in sizes {
            loader.map_max_entries(map, entries);
        }
        loader.override_global(POLICY.symbol, &*policy, true);
        let own = loader
            .load(OBJECT)
            .with_context(|| format!("cannot create the kernel's maps{}", lacking()))?;
        Ok(Self {
            own,
            shared: BTreeMap::new(),
            settings: policy[..size_of::<Settings>()].to_vec(),
        })
    }

    /// Has the programs use `map` in place of the one that was created for them.
    pub fn share(&mut self, name: &'static str, map: BorrowedFd) -> Result<()> {
        self.shared.insert(name, map.try_clone_to_owned()?);
        self.map(name).map(drop)
    }

    pub fn link(&self) -> Result<Programs> {
        let mut object = aya_obj::Object::parse(OBJECT)?;
        let features = aya::features();
        let types =
            features.btf().with_context(|| format!("cannot load the types{}", lacking()))?;
        let types = object.fixup_and_sanitize_btf(types)?.context("the program has no BTF")?;
        let types = sys::load_btf(&types.to_bytes())
            .with_context(|| format!("the kernel refused the types{}", lacking()))?;

        let definitions = std::mem::take(&mut object.maps);
        let maps = definitions.keys().map(|name| Ok(self.map(name)?.try_clone_to_owned()?));
        let maps: Vec<_> = maps.collect::<Result<_>>()?;
        let chosen = definitions.iter().zip(&maps);
        let text = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(
            chosen.map(|((name, definition), map)| (&**name, map.as_raw_fd(), definition)),
            &text,
        )?;
        let policy = definitions.keys().zip(&maps).find(|(name, _)| *name == POLICY.name);
        let policy = policy.context("the program has no policy")?.1.as_raw_fd();
        for function in object.functions.values_mut() {
            fold(&mut function.instructions, policy, &self.settings);
        }
        object.relocate_calls(&text)?;
        object.sanitize_functions(features);
        let programs = object.programs.into_iter().map(|(name, header)| {
            let code = object.functions.remove(&header.function_key()).context("it has no code")?;
            Ok((name, Linked { header, code, loaded: OnceLock::new() }))
        });
        Ok(Programs { by_name: programs.collect::<Result<_>>()?, types, _maps: maps })
    }

    /// Attaches a TC program, with this object's own maps, to a device that ends with this process.
    pub fn attach_to_own_device(&mut self, name: &str, device: &str) -> Result<()> {
        // aya would choose by the kernel's version.
        let options = if has_tcx() {
            TcAttachOptions::TcxOrder(LinkOrder::default())
        } else {
            tc::qdisc_add_clsact(device)?;
            TcAttachOptions::Netlink(NlOptions::default())
        };
        let program = self.own.program_mut(name).with_context(|| format!("no program {name}"))?;
        let program = <&mut SchedClassifier>::try_from(program)?;
        if program.fd().is_err() {
            program.load()?;
        }
        program.attach_with_options(device, TcAttachType::Ingress, options)?;
        Ok(())
    }

    pub fn take_logger(&mut self) -> Result<Diagnostics> {
        Ok(aya_log::EbpfLogger::init(&mut self.own)?)
    }
}

impl Maps for Object {
    fn map(&self, name: &str) -> Result<BorrowedFd<'_>> {
        match (self.shared.get(name), self.own.map(name)) {
            (Some(map), Some(_)) => Ok(map.as_fd()),
            (
                None,
                Some(
                    Map::Array(map)
                    | Map::HashMap(map)
                    | Map::LpmTrie(map)
                    | Map::LruHashMap(map)
                    | Map::PerCpuArray(map)
                    | Map::RingBuf(map),
                ),
            ) => Ok(map.fd().as_fd()),
            _ => bail!("the kernel program has no map {name}"),
        }
    }
}

struct Linked {
    header: aya_obj::Program,
    code: aya_obj::Function,
    loaded: OnceLock<Program>,
}

/// Each is verified when it is first asked for.
pub struct Programs {
    by_name: BTreeMap<String, Linked>,
    types: OwnedFd,
    /// The code names these by their descriptors.
    _maps: Vec<OwnedFd>,
}

impl Programs {
    pub fn get(&self, name: &str) -> Result<Program> {
        let Linked { header, code, loaded } =
            self.by_name.get(name).with_context(|| format!("no program {name}"))?;
        if let Some(program) = loaded.get() {
            return Ok(program.clone());
        }
        let load = |log: &mut [u8]| sys::load_program(name, header, code, self.types.as_fd(), log);
        match load(&mut []) {
            Ok(program) => Ok(loaded.get_or_init(|| program.into()).clone()),
            Err(error) => bail!(
                "the kernel refused {name} ({error}){}\n{}",
                lacking(),
                reason(|log| drop(load(log)))
            ),
        }
    }

    /// Verifies every program, and gives how many instructions the verifier went through for each.
    pub fn verifier_costs(&self) -> Result<Vec<(String, u32)>> {
        let cost = |name| Ok(sys::program_info(self.get(name)?.as_fd())?.verified_insns);
        self.by_name.keys().map(|name| cost(name).map(|cost| (name.clone(), cost))).collect()
    }
}

/// A clause for each feature that the kernel lacks, to follow an error.
fn lacking() -> String {
    missing_features().iter().map(|feature| format!("; {feature}")).collect()
}

/// The verifier's log runs to megabytes, and its reason is at the end.
fn reason(write_log: impl FnOnce(&mut [u8])) -> String {
    const LOG_BYTES: usize = 64 << 20;
    const LINES_SHOWN: usize = 24;
    let mut log = vec![0; LOG_BYTES];
    write_log(&mut log);
    let log = std::ffi::CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
    log::trace!("{log}");
    let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("subprog ")).collect();
    lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
}
