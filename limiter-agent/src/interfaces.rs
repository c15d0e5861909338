//! The network interfaces of this process's namespace.

use anyhow::{Context, Result};
use nix::net::if_::{if_nameindex, if_nametoindex};

use crate::{
    policy::ConfigError,
    text::{listed, quoted},
};

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
}

impl Interface {
    pub fn named(name: &str) -> Result<Self> {
        if let Ok(index) = if_nametoindex(name) {
            return Ok(Self { name: name.to_owned(), index });
        }
        let known = if_nameindex().context("cannot list the network interfaces")?;
        let known =
            listed(known.iter().map(|known| known.name().to_string_lossy().into_owned()), "or");
        Err(ConfigError::new(format!("there is no interface {}; use {known}", quoted(name))).into())
    }
}
