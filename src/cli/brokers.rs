//! Doing one thing on each of a command's brokers, and reporting on each.
//!
//! A broker that fails does not keep the command from the others. It fails the command at the end.

use super::args::Format;
use super::output::{self, remark};
use crate::client::{BrokerName, Client, Cluster, ConsumerBuilder, OnBroker, ProducerBuilder, within};
use crate::model::{self, ErrorCode, Name};
use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use serde::Serialize;
use std::{collections::BTreeSet, time::Duration};

const GLANCE_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Brokers {
    /// With `--namesrv`.
    cluster: Option<Cluster>,
    /// With `--addr` or `--broker`.
    picked: Option<Client>,
    /// Less those that have failed. Found on first use.
    clients: Option<Vec<Client>>,
    failures: Vec<String>,
}

/// Which brokers a command is for.
pub enum Scope<'a> {
    One(&'a Client),
    All(&'a Cluster),
}

impl Brokers {
    /// At least one must be given.
    pub fn new(cluster: Option<Cluster>, picked: Option<Client>) -> Self {
        let clients = picked.clone().map(|client| vec![client]);
        Self { cluster, picked, clients, failures: Vec::new() }
    }

    pub fn scope(&self) -> Scope<'_> {
        let all = || self.cluster.as_ref().map(Scope::All);
        self.picked.as_ref().map(Scope::One).or_else(all).expect("one of them is given")
    }

    /// Also with `--broker`.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref()
    }

    pub fn producer(&self, topic: &Name) -> ProducerBuilder {
        match self.scope() {
            Scope::One(client) => client.producer(topic),
            Scope::All(cluster) => cluster.producer(topic),
        }
    }

    pub fn consumer(&self, topic: &Name) -> ConsumerBuilder {
        match self.scope() {
            Scope::One(client) => client.consumer(topic),
            Scope::All(cluster) => cluster.consumer(topic),
        }
    }

    /// What `work` yields on each broker that has the topic or group in question. There is at least one.
    pub async fn each<T>(
        &mut self,
        work: impl AsyncFn(&Client) -> model::Result<T>,
    ) -> Result<Vec<OnBroker<T>>> {
        let clients = self.clients().await?;
        let results = join_all(clients.iter().map(|client| work(client))).await;
        let (mut found, mut sound, mut absence) = (Vec::new(), Vec::new(), None);
        for (client, result) in clients.into_iter().zip(results) {
            match result {
                Ok(value) => found.push(client.label(value)),
                Err(error) if is_absence(error.code()) => absence = Some(error),
                Err(error) => {
                    self.failures.push(format!("{}{error}", prefix(client.name())));
                    continue;
                }
            }
            sound.push(client);
        }
        self.clients = Some(sound);
        if found.is_empty() {
            self.close()?;
            return Err(absence.context("there is no broker")?.into());
        }
        Ok(found)
    }

    /// As [`Self::each`], for what is merely good to know, and not worth waiting for a broker that hangs.
    pub async fn glance<T>(
        &mut self,
        work: impl AsyncFn(&Client) -> model::Result<T>,
    ) -> Vec<model::Result<T>> {
        if let Some(client) = &self.picked {
            return vec![work(client).await];
        }
        let all = async { join_all(self.clients().await.iter().flatten().map(|client| work(client))).await };
        within(GLANCE_TIME_MAX, all).await.unwrap_or_default()
    }

    /// The brokers that a topic's keys go to, if the command is for a whole cluster. It warns of each that
    /// is away, which the name servers would not show.
    pub async fn key_brokers(&self, topic: &str) -> Vec<BrokerName> {
        let Scope::All(cluster) = self.scope() else { return Vec::new() };
        cluster.key_brokers(topic).await.unwrap_or_else(|error| {
            if error.code() == ErrorCode::Conflict {
                remark("warning", error);
            }
            Vec::new()
        })
    }

    /// Warns of the brokers of `topics` that are away, lest a report pass for the whole.
    pub async fn warn_of_absent(&self, topics: impl IntoIterator<Item = &str>) {
        for topic in BTreeSet::from_iter(topics) {
            self.key_brokers(topic).await;
        }
    }

    /// Has the command fail at the end if its change misses a broker that has part of `topic`.
    pub async fn require_all_of(&mut self, topic: &str) -> Result<()> {
        let clients = self.clients().await?;
        for name in self.key_brokers(topic).await {
            let failure =
                format!("broker {name} is away: run this again with --broker {name} once it is back");
            if !(self.failures.contains(&failure) || clients.iter().any(|it| it.name() == Some(name))) {
                self.failures.push(failure);
            }
        }
        Ok(())
    }

    /// Fails if some broker has.
    pub fn close(&self) -> Result<()> {
        ensure!(self.failures.is_empty(), self.failures.join("; "));
        Ok(())
    }

    /// Prints each broker's value or text. With `--namesrv`, the JSON is an array.
    pub fn report<'a, T, V: Serialize>(
        &self,
        format: Format,
        results: &'a [OnBroker<T>],
        describe: impl Fn(&'a T) -> (V, String),
    ) -> Result<()> {
        let (mut values, mut texts) = (Vec::new(), Vec::new());
        for OnBroker { broker, value } in results {
            let (value, text) = describe(value);
            values.push(OnBroker { broker: *broker, value });
            texts.push(prefix(*broker) + &text);
        }
        let text = texts.join(if texts.iter().any(|text| text.contains('\n')) { "\n\n" } else { "\n" });
        match &values[..] {
            [only] if self.cluster.is_none() => format.report(only, text),
            _ => format.report(&values, text),
        }
    }

    /// As [`output::table`]. With `--namesrv`, each row starts with its broker.
    pub fn table<'a, R: IntoIterator<Item = String>>(
        &self,
        header: impl IntoIterator<Item = &'a str>,
        text_columns: usize,
        rows: impl IntoIterator<Item = (Option<BrokerName>, R)>,
    ) -> String {
        let title = self.cluster.is_some().then_some("BROKER");
        let rows = rows.into_iter().map(|(name, row)| name.map(|it| it.to_string()).into_iter().chain(row));
        output::table(title.into_iter().chain(header), text_columns + title.iter().len(), rows)
    }

    async fn clients(&mut self) -> Result<Vec<Client>> {
        if let (None, Some(cluster)) = (&self.clients, &self.cluster) {
            self.clients = Some(cluster.brokers().await?);
        }
        Ok(self.clients.clone().unwrap_or_default())
    }
}

/// Every item of each broker's list.
pub fn flatten<T>(lists: &[OnBroker<Vec<T>>]) -> impl Iterator<Item = OnBroker<&T>> {
    lists.iter().flat_map(|list| list.value.iter().map(|value| OnBroker { broker: list.broker, value }))
}

fn prefix(broker: Option<BrokerName>) -> String {
    broker.map(|name| format!("{name}: ")).unwrap_or_default()
}

fn is_absence(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::UnknownTopic | ErrorCode::UnknownQueue | ErrorCode::UnknownGroup)
}
