//! Several brokers, found through name servers.
//!
//! `name_servers` asks where brokers are, `directory` keeps a [`Client`] for each, and `survey` asks the
//! brokers themselves about a topic, so that nothing but finding a new broker depends on a name server.

mod admin;
mod directory;
mod keys;
mod name_servers;
mod survey;

pub(super) use keys::KeyBrokers;
pub(super) use survey::{Holder, Survey, Watch};

use super::{Client, ClientOptions, ConsumerBuilder, ProducerBuilder};
use crate::model::Result;
use directory::Directory;
use name_servers::NameServers;
use std::{fmt, sync::Arc};

/// A handle on the brokers that some name servers know, ringmq's or RocketMQ's.
///
/// Its producers and consumers are those of a [`Client`], and work on every ringmq broker that has their
/// topic. They go on while all name servers are down. Clones share what is known, and the connections.
#[derive(Clone)]
pub struct Cluster {
    directory: Arc<Directory>,
    topics: Arc<survey::Memories>,
}

/// What a producer or a consumer is opened on.
#[derive(Clone, Debug)]
pub(super) enum Target {
    Broker(Client),
    Cluster(Cluster),
}

impl Cluster {
    /// Asks the name servers, each a `host:port`, with commas or semicolons between. One must answer.
    pub async fn connect(name_servers: impl AsRef<str>) -> Result<Self> {
        Self::connect_with(name_servers, ClientOptions::default()).await
    }

    /// As [`Self::connect`], with other settings.
    pub async fn connect_with(name_servers: impl AsRef<str>, options: ClientOptions) -> Result<Self> {
        let directory = Directory::open(NameServers::parse(name_servers.as_ref())?, options).await?;
        Ok(Self { directory: Arc::new(directory), topics: Arc::default() })
    }

    /// Starts to set up a producer for `topic`.
    pub fn producer(&self, topic: impl AsRef<str>) -> ProducerBuilder {
        ProducerBuilder::new(Target::Cluster(self.clone()), topic.as_ref())
    }

    /// Starts to set up a consumer of `topic`.
    pub fn consumer(&self, topic: impl AsRef<str>) -> ConsumerBuilder {
        ConsumerBuilder::new(Target::Cluster(self.clone()), topic.as_ref())
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}
