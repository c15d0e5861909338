//! `events`: what has happened, from the files, with or without an agent.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, anyhow};
use clap::Args;
use ipnet::IpNet;
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use limiter_policy::{
    ConfigError, DEFAULT_STATE_DIR, parse_prefix,
    text::{Printable, counted},
};

use super::{output::Output, times::When};
use crate::{
    daemon::control::{Client, NoAgent, Request},
    features::events::{Event, Reader},
};

const POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Events {
    /// From this time: 14:03, "2026-03-01 14:03", RFC 3339, or an age such as 10min
    #[arg(long, value_name = "TIME")]
    since: Option<When>,
    /// Up to this time
    #[arg(long, value_name = "TIME")]
    until: Option<When>,
    /// Only what concerns an address in this prefix
    #[arg(long, value_name = "PREFIX", value_parser = parse_prefix)]
    addr: Option<IpNet>,
    /// Only what concerns this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Go on showing events as they come; with --json, one on each line
    #[arg(long)]
    follow: bool,
    /// The agent's folder [default: the running agent's, or /var/lib/limiter]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    client: Client,
    #[command(flatten)]
    output: Output,
}

impl Events {
    pub fn run(self) -> Result<()> {
        let now = ZonedDateTime::now();
        let since = self.since.map(|when| when.start(&now)).transpose()?;
        let until = self.until.map(|when| when.end(&now, since)).transpose()?;
        let window = [since.unwrap_or(Timestamp::MIN), until.unwrap_or(Timestamp::MAX)];
        if window[0] > window[1] {
            return Err(ConfigError::new("--since is after --until").into());
        }
        let (mut reader, mut out) = (self.open()?, BufWriter::new(io::stdout().lock()));
        let (is_one_document, mut count) = (self.output.json && !self.follow, 0);
        let mut unnamed = 0;
        out.write_all(if is_one_document { b"{\"events\":[" } else { b"" })?;
        loop {
            while let Some(event) = reader.next()? {
                if event.time < window[0] || event.since.unwrap_or(event.time) > window[1] {
                    // An event that tells of a stretch of time is wanted if any of that is in the window.
                    continue;
                } else if !self.wants(&event) {
                    unnamed += u64::from(
                        event.left_out.is_some() && (self.addr.is_some() || event.rule.is_none()),
                    );
                } else {
                    self.write(&mut out, &event, count == 0, now.time_zone())?;
                    count += 1;
                }
            }
            out.flush()?;
            if !self.follow || Timestamp::now() > window[1] {
                break;
            }
            sleep(POLL);
        }
        if unnamed > 0 {
            log::warn!(
                "{} in that time left some keys or prefixes out, and may concern this too; leave out --addr and --rule to see",
                counted(unnamed, "other event")
            );
        }
        if reader.damaged() > 0 {
            log::warn!(
                "skipped {} that a crash or a full disk cut off",
                counted(reader.damaged(), "record")
            );
        }
        match (is_one_document, count) {
            (true, _) => writeln!(out, "]}}")?,
            (false, 0) if !self.output.json => writeln!(out, "no events")?,
            _ => {}
        }
        Ok(out.flush()?)
    }

    fn open(&self) -> Result<Reader> {
        let folder = match &self.state_dir {
            Some(folder) => folder.clone(),
            None => match self.client.ask(&Request::StateDir) {
                Err(error) if error.is::<NoAgent>() && self.client.is_default() => {
                    DEFAULT_STATE_DIR.into()
                }
                folder => folder?,
            },
        };
        let name = folder.display();
        Reader::open(&folder).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!(
                "{name} has no events: no agent that keeps them has run there, or its `events` is off"
            ),
            io::ErrorKind::PermissionDenied => {
                anyhow!("only root may read {name}; run this with sudo")
            }
            _ => anyhow!("cannot read the events in {name}: {error}"),
        })
    }

    fn wants(&self, event: &Event) -> bool {
        let concerns = |wanted: IpNet| {
            let key = event.key.as_deref().and_then(|key| parse_prefix(key).ok());
            event
                .prefixes
                .iter()
                .chain(&key)
                .any(|own| own.contains(&wanted) || wanted.contains(own))
        };
        (self.rule.is_none() || self.rule == event.rule) && self.addr.is_none_or(concerns)
    }

    fn write(
        &self,
        mut out: impl Write,
        event: &Event,
        is_first: bool,
        zone: &TimeZone,
    ) -> io::Result<()> {
        if !self.output.json {
            let time = zone.to_datetime(event.time).strftime("%F %T");
            return writeln!(out, "{time}  {}", Printable(&event.message));
        }
        out.write_all(if is_first || self.follow { b"" } else { b"," })?;
        serde_json::to_writer(&mut out, event)?;
        out.write_all(if self.follow { b"\n" } else { b"" })
    }
}
