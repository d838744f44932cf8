//! `ringmq group`.

mod report;
mod settings;

use super::args::{self, Consent, Format, Noun};
use super::brokers::{Brokers, Scope};
use super::output::count;
use crate::client::{Client, OnBroker};
use crate::model::{ErrorCode, GroupChange, GroupSettings, GroupStatus, Name, Start};
use anyhow::{Result, bail, ensure};
use report::{Summary, list, show};
use settings::Settings;
use std::collections::BTreeSet;

pub type Groups = Noun<Verb>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create a group. A consumer does so too, with the default settings
    Create {
        /// The group's name
        group: Name,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a group's settings
    Set {
        /// The group's name
        group: Name,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the groups, with their members, lag, retries and dead letters
    #[command(visible_alias = "ls")]
    List,
    /// Show a group's settings, members and filters, and its progress in each queue
    #[command(visible_alias = "describe")]
    Show {
        /// The group's name
        group: Name,
    },
    /// Give a group's members no more messages for now. They may finish those that they have
    Pause {
        /// The group's name
        group: Name,
    },
    /// Undo `pause`
    Resume {
        /// The group's name
        group: Name,
    },
    /// Move a group forward or back. Its members may stay online
    Reset {
        /// The group's name
        group: Name,
        /// beginning, end, an offset (in each queue), a time (2026-01-31T09:00:00Z) or an age (10m)
        #[arg(long, value_name = "PLACE", value_parser = args::start)]
        to: Start,
        /// Only in this topic [default: in every topic that it reads]
        #[arg(long)]
        topic: Option<Name>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a group and its progress
    #[command(visible_alias = "rm")]
    Delete {
        /// The group's name
        group: Name,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Groups {
    pub async fn run(self) -> Result<()> {
        let (mut brokers, format) = (self.target.connect().await?, self.format);
        match self.verb {
            Verb::Create { group, settings } => {
                create(&mut brokers, &group, &settings.changes(), format).await?
            }
            Verb::Set { group, settings } => {
                let changes = settings.changes();
                ensure!(
                    !changes.is_empty(),
                    "name a setting to change: `ringmq group set --help` lists them"
                );
                let changed = configure(&mut brokers, &group, &changes).await?;
                brokers.report(format, &changed, |it| (it, report::settings("changed", &group, it)))?;
            }
            Verb::Pause { group } => {
                let paused = configure(&mut brokers, &group, &[GroupChange::Paused(true)]).await?;
                brokers.report(format, &paused, |it| (it, format!("paused group {group}")))?;
            }
            Verb::Resume { group } => {
                let resumed = configure(&mut brokers, &group, &[GroupChange::Paused(false)]).await?;
                brokers.report(format, &resumed, |it| (it, format!("resumed group {group}")))?;
            }
            Verb::List => list(&mut brokers, format).await?,
            Verb::Show { group } => {
                let statuses = describe(&mut brokers, &group).await?;
                brokers.warn_of_absent(topics(&statuses)).await;
                show(&brokers, &statuses, format)?;
            }
            Verb::Reset { group, to, topic, consent } => {
                let statuses = describe_to_change(&mut brokers, &group).await?;
                let topics = topic.as_ref().map_or_else(|| topics(&statuses), |it| vec![it.as_str()]);
                ensure!(!topics.is_empty(), "group {group} reads no topic: name one with --topic");
                let names = topics.join(", ");
                consent
                    .ask(&format!("move group {group} in {names}, so that it skips or repeats messages"))?;
                for topic in topics {
                    brokers.each(async |client| client.reset_group(group.as_str(), topic, to).await).await?;
                }
                let statuses = describe(&mut brokers, &group).await?;
                show(&brokers, &statuses, format)?;
            }
            Verb::Delete { group, consent } => {
                let mut statuses = describe_to_change(&mut brokers, &group).await?;
                let retrying =
                    count(statuses.iter().map(|it| Summary::of(it).retrying).sum::<u64>(), "message");
                consent.ask(&format!("delete group {group}, forget what it has read and drop the {retrying} that it is retrying"))?;
                let deleted = brokers.each(async |client| client.delete_group(group.as_str()).await).await?;
                statuses.retain(|status| deleted.iter().any(|it| it.broker == status.broker));
                brokers
                    .report(format, &statuses, |it| (Summary::of(it), format!("deleted group {group}")))?;
            }
        }
        brokers.close()
    }
}

/// Creates the group on each broker that lacks it.
async fn create(brokers: &mut Brokers, group: &Name, changes: &[GroupChange], format: Format) -> Result<()> {
    let create = async |client: &Client| match client.group(group.as_str()).await {
        Err(error) if error.code() == ErrorCode::UnknownGroup => {
            client.create_group(group.as_str(), changes).await.map(Some)
        }
        found => found.map(|_| None),
    };
    let created = brokers.each(create).await?.into_iter();
    let created =
        Vec::from_iter(created.filter_map(|it| Some(OnBroker { broker: it.broker, value: it.value? })));
    if created.is_empty() {
        brokers.close()?;
        bail!("group {group} exists: change it with `ringmq group set`");
    }
    brokers.report(format, &created, |it| (it, report::settings("created", group, it)))
}

async fn configure(
    brokers: &mut Brokers,
    group: &Name,
    changes: &[GroupChange],
) -> Result<Vec<OnBroker<GroupSettings>>> {
    if let Scope::All(_) = brokers.scope() {
        describe_to_change(brokers, group).await?;
    }
    brokers.each(async |client| client.configure_group(group.as_str(), changes).await).await
}

async fn describe(brokers: &mut Brokers, group: &Name) -> Result<Vec<OnBroker<GroupStatus>>> {
    brokers.each(async |client| client.group(group.as_str()).await).await
}

/// As [`describe`], and the command fails at the end if a broker of the group's topics is away.
async fn describe_to_change(brokers: &mut Brokers, group: &Name) -> Result<Vec<OnBroker<GroupStatus>>> {
    let statuses = describe(brokers, group).await?;
    for topic in topics(&statuses) {
        brokers.require_all_of(topic).await?;
    }
    Ok(statuses)
}

fn topics(statuses: &[OnBroker<GroupStatus>]) -> Vec<&str> {
    Vec::from_iter(BTreeSet::from_iter(statuses.iter().flat_map(|status| Summary::of(status).topics)))
}
