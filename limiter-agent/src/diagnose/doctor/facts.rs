//! What can be learnt without attaching anything.

use std::fmt::{self, Display};

use anyhow::{Context, Result};
use aya::programs::{ProgramInfo, SchedClassifier, TcAttachType, loaded_programs};
use limiter_policy::{Mode, text::Printable};

use super::problem::Problem;
use crate::host::{
    interfaces::{self, Channels, Details, Interface},
    kernel::Kernel,
};

/// A program that is already attached.
#[derive(Clone, Debug)]
pub struct Holder {
    pub id: u32,
    pub mode: Mode,
    /// Reading it takes `CAP_SYS_ADMIN`.
    pub name: Option<String>,
}

impl Holder {
    fn new(program: &ProgramInfo, mode: Mode) -> Self {
        let name = program.name_as_str().filter(|name| !name.is_empty()).map(str::to_owned);
        Self { id: program.id(), mode, name }
    }

    fn of_xdp(link: &Details) -> Option<Self> {
        let id = link.xdp_program?;
        let mode = if link.xdp_is_generic { Mode::Generic } else { Mode::Native };
        let program = loaded_programs().map_while(Result::ok).find(|program| program.id() == id);
        Some(program.map_or(Self { id, mode, name: None }, |program| Self::new(&program, mode)))
    }

    pub fn is_limiter(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name.starts_with("limiter_"))
    }
}

impl Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(formatter, "{}, ", Printable(name))?;
        }
        write!(formatter, "id {}", self.id)
    }
}

#[derive(Debug, Default)]
pub struct Facts {
    pub kernel: Kernel,
    pub page_size: u32,
    /// Safe to print.
    pub name: String,
    pub driver: String,
    pub mtu: u32,
    pub is_bare_ip: bool,
    pub has_lro: bool,
    /// The agent will try other modes by itself.
    pub is_auto: bool,
    pub channels: Option<Channels>,
    pub master: Option<Details>,
    pub xdp: Option<Holder>,
    pub tc: Vec<Holder>,
}

impl Facts {
    pub fn of(interface: &Interface, wanted: Mode) -> Result<Self> {
        let name = Printable(&interface.name).to_string();
        let link =
            Details::of(interface.index).with_context(|| format!("cannot inspect {name}"))?;
        let driver = interfaces::driver(&interface.name).ok().or_else(|| link.kind.clone());
        let tc = SchedClassifier::query_tcx(&interface.name, TcAttachType::Ingress);
        let tc = tc.map(|(_, programs)| programs).unwrap_or_default();
        Ok(Self {
            kernel: Kernel::effective(),
            page_size: rustix::param::page_size() as u32,
            name,
            driver: driver.unwrap_or_else(|| "none".to_owned()),
            mtu: link.mtu,
            is_bare_ip: interface.framing == interfaces::Framing::Ip,
            has_lro: interfaces::has_lro(&interface.name).unwrap_or(false),
            is_auto: wanted == Mode::Auto,
            channels: interfaces::channels(&interface.name).ok(),
            master: link.master.and_then(|index| Details::of(index).ok()),
            xdp: Holder::of_xdp(&link),
            tc: tc.iter().map(|program| Holder::new(program, Mode::Tc)).collect(),
        })
    }

    /// The better of the modes that need nothing of the driver.
    pub fn other_mode(&self) -> Mode {
        self.kernel.driverless_mode()
    }

    /// An obstacle to native mode, which `fix` removes and another mode avoids.
    pub fn not_native(&self, cause: impl Into<String>, fix: Option<String>) -> Problem {
        let other = (!self.is_auto).then(|| format!("use --mode {}", self.other_mode()));
        let remedy = fix.into_iter().chain(other).reduce(|fix, other| format!("{fix}, or {other}"));
        Problem { cause: cause.into(), remedy }
    }

    pub fn limiter(&self) -> Option<&Holder> {
        self.xdp.iter().chain(&self.tc).find(|holder| holder.is_limiter())
    }
}
