//! The flags that say which brokers a command talks to.

use super::args::Broker;
use super::brokers::Brokers;
use crate::client::Cluster;
use anyhow::{Result, ensure};
use clap::error::ErrorKind;
use clap::parser::ValueSource::CommandLine;
use clap::{ArgMatches, Args, Command, FromArgMatches};

#[derive(Args, Clone, Debug)]
struct Flags {
    #[command(flatten)]
    lone: Broker,
    /// Work on every broker that these name servers know, instead of the one at --addr
    #[arg(long, global = true, env = "RINGMQ_NAMESRV", value_name = "HOST:PORT,...", display_order = 800)]
    namesrv: Option<String>,
    /// With --namesrv, work on this broker alone
    #[arg(long, global = true, value_name = "NAME", display_order = 800)]
    broker: Option<String>,
}

/// One broker by its address, or those that some name servers know.
#[derive(Clone, Debug)]
pub struct Target(Flags);

impl Target {
    pub fn addr(&self) -> &str {
        self.0.lone.addr.trim()
    }

    pub fn name_servers(&self) -> Option<&str> {
        self.0.namesrv.as_deref().filter(|list| !list.trim().is_empty())
    }

    pub async fn connect(&self) -> Result<Brokers> {
        let Some(name_servers) = self.name_servers() else {
            ensure!(self.0.broker.is_none(), "--broker picks among those that --namesrv finds");
            return Ok(Brokers::new(None, Some(self.0.lone.connect().await?)));
        };
        let cluster = Cluster::connect(name_servers).await?;
        let picked = match &self.0.broker {
            Some(name) => Some(cluster.broker(name.trim()).await?),
            None => None,
        };
        Ok(Brokers::new(Some(cluster), picked))
    }
}

impl Args for Target {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

/// By hand, so that a flag wins over the other's variable: to clap, that would be a conflict.
impl FromArgMatches for Target {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Flags::from_arg_matches(matches)?;
        match ["addr", "namesrv"].map(|id| matches.value_source(id) == Some(CommandLine)) {
            [true, true] => {
                return Err(clap::Error::raw(
                    ErrorKind::ArgumentConflict,
                    "give --addr or --namesrv, not both",
                ));
            }
            [true, false] => flags.namesrv = None,
            [false, _] => {}
        }
        Ok(Self(flags))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|target| *self = target)
    }
}
