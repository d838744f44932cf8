//! `ringmq group`.

mod report;
mod settings;

use super::args::{self, Consent, Noun};
use super::output::count;
use crate::model::{ErrorCode, Name, Start};
use anyhow::{Result, bail, ensure};
use report::{Summary, list, show};
use settings::Settings;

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
        let (client, format) = (self.broker.connect().await?, self.format);
        match self.verb {
            Verb::Create { group, settings } => {
                match client.group(group.as_str()).await {
                    Ok(_) => bail!("group {group} exists: change it with `ringmq group set`"),
                    Err(error) if error.code() == ErrorCode::UnknownGroup => {}
                    Err(error) => return Err(error.into()),
                }
                let created = client.create_group(group.as_str(), &settings.changes()).await?;
                report::settings("created", &group, &created, format)
            }
            Verb::Set { group, settings } => {
                let changes = settings.changes();
                ensure!(
                    !changes.is_empty(),
                    "name a setting to change: `ringmq group set --help` lists them"
                );
                let changed = client.configure_group(group.as_str(), &changes).await?;
                report::settings("changed", &group, &changed, format)
            }
            Verb::Pause { group } => {
                format.report(&client.pause_group(group.as_str()).await?, format!("paused group {group}"))
            }
            Verb::Resume { group } => {
                format.report(&client.resume_group(group.as_str()).await?, format!("resumed group {group}"))
            }
            Verb::List => list(&client, format).await,
            Verb::Show { group } => show(&client.group(group.as_str()).await?, format),
            Verb::Reset { group, to, topic, consent } => {
                let status = client.group(group.as_str()).await?;
                let topics =
                    topic.as_ref().map_or_else(|| Summary::of(&status).topics, |it| vec![it.as_str()]);
                ensure!(!topics.is_empty(), "group {group} reads no topic: name one with --topic");
                let names = topics.join(", ");
                consent
                    .ask(&format!("move group {group} in {names}, so that it skips or repeats messages"))?;
                for topic in topics {
                    client.reset_group(group.as_str(), topic, to).await?;
                }
                show(&client.group(group.as_str()).await?, format)
            }
            Verb::Delete { group, consent } => {
                let status = client.group(group.as_str()).await?;
                let retrying = count(Summary::of(&status).retrying, "message");
                consent.ask(&format!("delete group {group}, forget what it has read and drop the {retrying} that it is retrying"))?;
                client.delete_group(group.as_str()).await?;
                format.report(&Summary::of(&status), format!("deleted group {group}"))
            }
        }
    }
}
