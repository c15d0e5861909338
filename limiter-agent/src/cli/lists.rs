//! `ban`, `unban`, `allow` and `unallow`: through the agent, or with none, in its folder.

use std::{
    path::PathBuf,
    str::FromStr,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use ipnet::IpNet;
use limiter_policy::{
    ConfigError, Origin, Ports, Protocol, Protocols, Services, parse_duration, parse_prefix,
    read_list,
};

use super::output::Output;
use crate::{
    daemon::control::{
        Addition, Client, NoAgent, NoAnswer, Request, Withdrawal, folder,
        reports::{Done, Explanation, ListEntry},
    },
    diagnose::audit::Session,
    features::bans::{Choice, DEFAULT_OWNER, ListKind, Terms},
};

const LONGEST_OWNER: usize = 64;
const LONGEST_REASON: usize = 500;
/// An agent that is starting or stopping has its folder and no socket.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
pub enum Change {
    /// Drop the packets of some prefixes
    Ban {
        #[command(flatten)]
        adding: Adding,
        /// Only TCP and UDP to these ports, such as 80,443 or ssh
        #[arg(long, value_name = "PORTS")]
        port: Vec<Ports>,
        /// Only tcp, udp or both; `all` with any port is every IP packet [default: both with --port, else all]
        #[arg(long, value_name = "PROTO")]
        proto: Option<Proto>,
        /// Even if that cuts off this SSH session
        #[arg(long)]
        force: bool,
        /// Also end their open TCP connections, on this host and in its containers
        #[arg(long)]
        close: bool,
    },
    /// End bans
    #[command(mut_arg("arguments", |prefixes| prefixes.required(false).required_unless_present("all")))]
    Unban {
        #[command(flatten)]
        removing: Removing,
        /// Only take these out of the bans that name ports
        #[arg(long, value_name = "PORTS")]
        port: Vec<Ports>,
        /// All the bans of the owner that --by names, as one change
        #[arg(long, requires = "by", conflicts_with = "arguments")]
        all: bool,
    },
    /// Pass everything from some prefixes
    Allow(Adding),
    /// End allowances
    Unallow {
        #[command(flatten)]
        removing: Removing,
        /// Even if that cuts off this SSH session
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct Where {
    #[command(flatten)]
    pub client: Client,
    /// With no agent running, work on this folder
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Clone)]
enum Argument {
    Prefix(IpNet),
    Origin(Origin),
    StandardInput,
}

impl FromStr for Argument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Origin::parse(text) {
            Some(origin) => origin.map(Self::Origin),
            None if text == "-" => Ok(Self::StandardInput),
            None => parse_prefix(text).map(Self::Prefix),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Proto {
    All,
    Only(Protocols),
}

impl FromStr for Proto {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            Ok(Self::All)
        } else {
            text.parse().map(Self::Only)
        }
    }
}

#[derive(Args)]
pub struct Subject {
    /// Prefixes, addresses, country:DE or asn:64500, or - for a list on standard input; all change, or none
    #[arg(value_name = "PREFIX", required = true)]
    arguments: Vec<Argument>,
    #[command(flatten)]
    place: Where,
}

#[derive(Args)]
pub struct Adding {
    #[command(flatten)]
    subject: Subject,
    /// End it after this long, such as 10min
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    lasts: Option<Duration>,
    /// Its owner. Each owner's entry stands alone
    #[arg(long, value_name = "OWNER", default_value = DEFAULT_OWNER, value_parser = owner)]
    by: String,
    /// A note for `list`, `explain` and `events`
    #[arg(long, value_name = "TEXT", value_parser = reason, allow_hyphen_values = true)]
    reason: Option<String>,
}

#[derive(Args)]
pub struct Removing {
    #[command(flatten)]
    subject: Subject,
    /// Only this owner's [default: every owner's]
    #[arg(long, value_name = "OWNER", value_parser = owner)]
    by: Option<String>,
}

fn owner(text: &str) -> Result<String, String> {
    let fits = (1..=LONGEST_OWNER).contains(&text.trim().chars().count());
    fits.then(|| text.trim().into())
        .ok_or(format!("an owner has from 1 to {LONGEST_OWNER} characters"))
}

fn reason(text: &str) -> Result<String, String> {
    let fits = text.chars().count() <= LONGEST_REASON;
    fits.then(|| text.into()).ok_or(format!("a reason has at most {LONGEST_REASON} characters"))
}

fn joined(lists: Vec<Ports>) -> Option<Ports> {
    lists.into_iter().reduce(Ports::with)
}

/// `None` is every IP packet.
fn services(ports: Option<Ports>, proto: Option<Proto>) -> Option<Services> {
    match (ports, proto) {
        (ports, Some(Proto::Only(protocols))) => {
            Some(Services::new(ports.unwrap_or_else(Ports::any), protocols))
        }
        (Some(ports), Some(Proto::All)) if ports.is_any() => None,
        (ports, _) => ports.map(|ports| Services::new(ports, Protocols::default())),
    }
}

impl Change {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Ban { adding, port, proto, force, close } => {
                let (addition, place) =
                    adding.addition(ListKind::Ban, services(joined(port), proto))?;
                if !force {
                    guard_own_session(&addition)?;
                }
                place.send(&Request::Addition(Addition { closes: close, ..addition }))
            }
            Self::Allow(adding) => {
                let (addition, place) = adding.addition(ListKind::Allowance, None)?;
                place.send(&Request::Addition(addition))
            }
            Self::Unban { removing, port, all: _ } => {
                let (withdrawal, place) = removing.withdrawal(ListKind::Ban, joined(port))?;
                place.send(&Request::Withdrawal(withdrawal))
            }
            Self::Unallow { removing, force } => {
                let (withdrawal, place) = removing.withdrawal(ListKind::Allowance, None)?;
                if !force {
                    guard_own_allowance(&withdrawal, &place.client)?;
                }
                place.send(&Request::Withdrawal(withdrawal))
            }
        }
    }
}

/// `port` is the session's, if that is known.
fn covers_ssh(banned: Option<&Services>, port: Option<u16>) -> bool {
    banned.is_none_or(|it| {
        port.map_or(it.protocols().contains(Protocol::Tcp), |port| it.has_tcp_port(port))
    })
}

fn guard_own_session(Addition { prefixes, terms, .. }: &Addition) -> Result<()> {
    let Some(Session { client, port, .. }) = Session::own() else { return Ok(()) };
    if covers_ssh(terms.services.as_ref(), port)
        && prefixes.iter().any(|prefix| prefix.contains(&client))
    {
        bail!(
            "that would cut off this SSH session, which comes from {client}; add --force to ban it anyway"
        );
    }
    Ok(())
}

fn guard_own_allowance(
    Withdrawal { prefixes, choice, .. }: &Withdrawal,
    agent: &Client,
) -> Result<()> {
    let Some(Session { client, port, .. }) = Session::own() else { return Ok(()) };
    let Ok(known) = agent.ask::<Explanation>(&Request::Explain(client.into())) else {
        return Ok(());
    };
    let is_ended = |it: &ListEntry| {
        prefixes.as_ref().is_none_or(|named| named.contains(&it.prefix))
            && choice.by.as_ref().is_none_or(|by| *by == it.by)
    };
    let has_port = |ban: &ListEntry| covers_ssh(ban.services.as_ref(), port);
    let (allowances, bans) = (&known.lists.allowances, &known.lists.bans);
    let is_exposed =
        known.allow.is_empty() && !allowances.is_empty() && allowances.iter().all(is_ended);
    if is_exposed && !known.dry_run && (!known.deny.is_empty() || bans.iter().any(has_port)) {
        bail!(
            "that would cut off this SSH session, since {client} is denied or banned; add --force to do it anyway"
        );
    }
    Ok(())
}

impl Subject {
    fn prefixes(&self) -> Result<Vec<IpNet>> {
        let (mut prefixes, mut origins) = (Vec::new(), Vec::new());
        for argument in &self.arguments {
            match argument {
                Argument::Prefix(prefix) => prefixes.push(*prefix),
                Argument::Origin(origin) => origins.push(*origin),
                Argument::StandardInput => {
                    let list = read_list(std::io::stdin(), "standard input")?;
                    list.warnings.iter().for_each(|warning| log::warn!("{warning}"));
                    prefixes.extend(list.prefixes);
                    origins.extend(list.origins);
                }
            }
        }
        if let Some(&first) = origins.first() {
            let found = self.place.client.ask::<Vec<IpNet>>(&Request::Prefixes(origins));
            prefixes.extend(
                found.with_context(|| {
                    format!("cannot get the prefixes of {first} from the agent")
                })?,
            );
        }
        if prefixes.is_empty() {
            return Err(ConfigError::new(
                "standard input holds no prefixes, so nothing was changed",
            )
            .into());
        }
        prefixes.sort_unstable();
        prefixes.dedup();
        Ok(prefixes)
    }
}

impl Adding {
    fn addition(self, kind: ListKind, services: Option<Services>) -> Result<(Addition, Where)> {
        let Self { subject, lasts, by, reason } = self;
        let terms = Terms { by, services, reason: reason.filter(|reason| !reason.is_empty()) };
        Ok((
            Addition { kind, prefixes: subject.prefixes()?, lasts, terms, closes: false },
            subject.place,
        ))
    }
}

impl Removing {
    fn withdrawal(self, kind: ListKind, ports: Option<Ports>) -> Result<(Withdrawal, Where)> {
        // Only `--all` lets the prefixes be left out.
        let prefixes =
            (!self.subject.arguments.is_empty()).then(|| self.subject.prefixes()).transpose()?;
        let choice = Choice { by: self.by, ports };
        Ok((Withdrawal { kind, prefixes, choice }, self.subject.place))
    }
}

impl Where {
    /// The folder to turn to after the agent's socket gave `error`, or else that error.
    pub fn fall_back(&self, error: anyhow::Error) -> Result<&PathBuf> {
        match &self.state_dir {
            Some(folder) if error.is::<NoAgent>() => Ok(folder),
            None if error.is::<NoAgent>() => {
                bail!("{error}, or work on its folder with --state-dir")
            }
            _ => Err(error),
        }
    }

    fn send(&self, request: &Request) -> Result<()> {
        let started = Instant::now();
        loop {
            let folder = match self.client.ask::<Done>(request) {
                Ok(done) => return self.output.print(&done),
                // It was stopping. A change does no harm if it is made twice.
                Err(error)
                    if error.is::<NoAnswer>()
                        && self.state_dir.is_some()
                        && started.elapsed() < PATIENCE =>
                {
                    continue;
                }
                Err(error) => self.fall_back(error)?,
            };
            if let Some(done) = folder::change(folder, request)? {
                return self.output.print(&done);
            } else if started.elapsed() > PATIENCE {
                bail!(
                    "an agent is using {}, and has another socket; name that with --control",
                    folder.display()
                );
            }
            sleep(Duration::from_millis(50));
        }
    }
}
