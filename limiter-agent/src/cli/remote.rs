//! The commands that are one request to a running agent.

use std::fmt::Display;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use ipnet::IpNet;
use limiter_policy::{parse_prefix, text::Printable};
use serde::{Serialize, de::DeserializeOwned};

use super::output::Output;
use crate::{
    daemon::control::{
        Client, Request,
        reports::{Done, Explanation, Regulars, Status},
    },
    diagnose::audit::Session,
};

#[derive(Subcommand)]
pub enum Remote {
    /// Show the interfaces, rules, counters and table use
    Status(Common),
    /// Say whether an address is refused, for how long, and by what
    Explain(OfAddress),
    /// Give an address full buckets and end its penalties
    Refill(OfAddress),
    /// Show the sources that rules with `prefer = "regulars"` have learned
    Regulars {
        /// Only this rule's
        #[arg(long, value_name = "NAME")]
        rule: Option<String>,
        /// Forget those in these prefixes, until they are learned again
        #[arg(long, value_name = "PREFIX", num_args = 1.., value_parser = parse_prefix)]
        forget: Vec<IpNet>,
        #[command(flatten)]
        common: Common,
    },
    /// Read the configuration again; all of it applies, or none
    Reload {
        /// Even if that cuts off this SSH session, or gives up an interface for an absent one
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    client: Client,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct OfAddress {
    /// An address, or a key as `top` shows it
    #[arg(value_name = "ADDR", value_parser = parse_prefix)]
    address: IpNet,
    #[command(flatten)]
    common: Common,
}

impl Common {
    fn show<T: DeserializeOwned + Display + Serialize>(self, request: Request) -> Result<()> {
        self.output.print(&self.client.ask::<T>(&request)?)
    }

    /// Fails if another program keeps packets from the limiter.
    fn show_status(self) -> Result<()> {
        let status = self.client.ask::<Status>(&Request::Status)?;
        self.output.print(&status)?;
        match status.interfaces.iter().find_map(|it| Some((&it.name, it.overtaken.as_ref()?))) {
            Some((name, why)) => bail!("{} is not protected: {why}", Printable(name)),
            None => Ok(()),
        }
    }
}

impl Remote {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Status(common) => common.show_status(),
            Self::Explain(of) => of.common.show::<Explanation>(Request::Explain(of.address)),
            Self::Refill(of) => of.common.show::<Done>(Request::Refill(of.address)),
            Self::Regulars { rule, forget, common } if forget.is_empty() => {
                common.show::<Regulars>(Request::Regulars { rule })
            }
            Self::Regulars { rule, forget, common } => {
                common.show::<Done>(Request::Forget { rule, prefixes: forget })
            }
            Self::Reload { force, common } => {
                common.show::<Done>(Request::Reload { session: Session::own(), forces: force })
            }
        }
    }
}
