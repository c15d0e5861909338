//! Answering for the lists from a state folder, while no agent has it.

use std::{io, path::Path};

use anyhow::{Result, bail};
use ipnet::IpNet;

use super::{
    answer::lists::{self, Lists},
    protocol::{Page, Request},
    reports::Done,
};
use crate::features::{
    bans::{self, Bans, ListKind},
    events::Log,
};

/// Each page takes a pass through the file, and some 200 bytes for each prefix.
const PAGE: usize = 150_000;

pub fn page(folder: &Path, kind: ListKind, after: Option<IpNet>) -> Result<Page> {
    match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            bail!("only root may read {}; run this with sudo", folder.display())
        }
        Err(error) => bail!("cannot read {}: {error}", folder.display()),
        Ok(_) => bans::read_page(folder, kind, after, PAGE).map(lists::page),
    }
}

/// `None` if an agent has the folder.
pub fn change(folder: &Path, request: &Request) -> Result<Option<Done>> {
    let is_new = !folder.try_exists().unwrap_or(true);
    if is_new && matches!(request, Request::Withdrawal(_)) {
        bail!("there is no folder {}; give the agent's state_dir as --state-dir", folder.display());
    }
    let Some(mut bans) = Bans::open(folder)? else { return Ok(None) };
    let mut lists = Lists { bans: &mut bans, events: &Log::for_command(folder), policy: None };
    let (message, closes) = match request {
        Request::Addition(addition) => (lists.add(addition)?, addition.closes),
        Request::Withdrawal(withdrawal) => (lists.remove(withdrawal)?, false),
        _ => bail!("this takes a running agent"),
    };
    let unclosed = if closes { ", and no connection was closed" } else { "" };
    let message =
        format!("{message}; no agent is running, so this applies at its next start{unclosed}");
    let warning = format!("{} is new, so check that it is the agent's state_dir", folder.display());
    Ok(Some(Done {
        message,
        warnings: Vec::from_iter(is_new.then_some(warning)),
        ..Done::default()
    }))
}
