//! The running agent: start, serve, stop.

mod summary;

use std::{io::Write, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    datapath::{Datapath, Diagnostics, Link, Options},
    interfaces::Interface,
    metrics,
    policy::{Config, ConfigError, Flags},
    text::listed,
};

pub struct Agent {
    pub datapath: Datapath,
    pub links: Vec<Link>,
}

/// Everything that can fail comes before the first attach, so a failed start changes nothing.
#[tokio::main(flavor = "current_thread")]
pub async fn run(flags: Flags) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let Config { agent: settings, policy } = Config::load(&flags)?;
    if settings.interfaces.is_empty() {
        return Err(ConfigError::new("name the interface to protect with --iface").into());
    }
    let interfaces: Vec<_> =
        settings.interfaces.iter().map(|name| Interface::named(name)).collect::<Result<_>>()?;
    let policy = Arc::new(policy);
    let (datapath, diagnostics) = Datapath::load(policy.clone(), Options::new(settings.max_keys))?;
    let listener = metrics::bind(settings.metrics).await?;
    let links = interfaces.iter().map(|interface| datapath.attach(interface, settings.mode));
    let agent = Arc::new(Agent { links: links.collect::<Result<_>>()?, datapath });

    tokio::spawn(relay_diagnostics(diagnostics));
    tokio::spawn(summary::log_refusals(agent.clone()));
    if let Some(listener) = listener {
        log::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        tokio::spawn(metrics::serve(listener, agent.clone()));
    }
    for rule in &policy.rules {
        log::info!("{rule}");
    }
    let places =
        agent.links.iter().map(|link| format!("{} ({} mode)", link.interface.name, link.mode));
    log::info!("ready on {}", listed(places, "and"));

    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    for rule in &agent.datapath.stats()?.rules {
        writeln!(std::io::stdout(), "{}", summary::rule_line(rule, None))?;
    }
    Ok(())
}

/// The kernel writes at most a line a second from each CPU.
async fn relay_diagnostics(mut diagnostics: Diagnostics) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        diagnostics.flush();
    }
}
