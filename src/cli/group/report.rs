//! Groups as tables and as JSON.

use crate::cli::args::Format;
use crate::cli::brokers::{Brokers, Scope, flatten};
use crate::cli::listing::describe_all;
use crate::cli::output::{self, count, duration, fields, table};
use crate::client::{Client, OnBroker};
use crate::model::{
    DEAD_LETTER_TOPIC_PREFIX, GroupQueue, GroupSettings, GroupStatus, GroupTopic, MemberStatus, Mode, Name,
};
use anyhow::Result;
use serde::Serialize;

#[derive(Serialize)]
pub struct Summary<'a> {
    name: &'a Name,
    pub topics: Vec<&'a str>,
    settings: &'a GroupSettings,
    members: u64,
    refused: u64,
    lag: u64,
    leased: u64,
    pub retrying: u64,
    dead_letters: u64,
    lost: u64,
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    subscriptions: &'a [GroupTopic],
    queues: &'a [GroupQueue],
}

impl<'a> Summary<'a> {
    pub fn of(status: &'a GroupStatus) -> Self {
        let total = |number: fn(&GroupTopic) -> u64| status.topics.iter().map(number).sum();
        let mut topics: Vec<_> = status.queues.iter().map(|queue| queue.topic.as_str()).collect();
        topics.dedup();
        Self {
            name: &status.name,
            topics,
            settings: &status.settings,
            members: total(|topic| topic.members.len() as u64),
            refused: total(|topic| topic.refused.len() as u64),
            lag: status.lag(),
            leased: status.queues.iter().map(|queue| queue.leased).sum(),
            retrying: total(|topic| topic.retrying),
            dead_letters: status.dead_letters,
            lost: status.queues.iter().map(|queue| queue.lost).sum(),
        }
    }

    fn row(&self) -> impl Iterator<Item = String> + use<> {
        let topics = if self.topics.is_empty() { "-".into() } else { self.topics.join(",") };
        let numbers = [self.members, self.refused, self.lag, self.leased, self.retrying, self.dead_letters];
        [self.name.to_string(), topics, state(self.settings)]
            .into_iter()
            .chain(numbers.map(|it| it.to_string()))
    }
}

pub async fn list(brokers: &mut Brokers, format: Format) -> Result<()> {
    let describe = async |client: &Client| {
        let names = client.groups().await?;
        describe_all(names.iter().map(|name| client.group(name.as_str()))).await
    };
    let lists = brokers.each(describe).await?;
    let mut summaries = Vec::from_iter(flatten(&lists).map(|status| status.map(Summary::of)));
    summaries.sort_by_key(|summary| summary.value.name);
    let header = ["GROUP", "TOPICS", "STATE", "MEMBERS", "REFUSED", "LAG", "LEASED", "RETRYING", "DEAD"];
    format.report(&summaries, brokers.table(header, 3, summaries.iter().map(|it| (it.broker, it.row()))))
}

pub fn show(brokers: &Brokers, statuses: &[OnBroker<GroupStatus>], format: Format) -> Result<()> {
    if let (Scope::All(_), false, [first, ..]) = (brokers.scope(), format.json, statuses) {
        let behind = count(statuses.iter().map(|status| status.lag()).sum::<u64>(), "message");
        let holders = count(statuses.len() as u64, "broker");
        output::line(format_args!("group {}: {behind} behind on {holders}\n", first.name))?;
    }
    brokers.report(format, statuses, detail)
}

fn detail(status: &GroupStatus) -> (Detail<'_>, String) {
    let summary = Summary::of(status);
    let mut facts = Vec::from(setting_fields(&status.name, &status.settings));
    let counts =
        [("leased", summary.leased), ("retrying", summary.retrying), ("dead letters", summary.dead_letters)];
    facts.extend(counts.map(|(name, number)| (name, number.to_string())));
    let has_lost = summary.lost > 0;
    facts.extend(
        has_lost.then(|| ("lost", format!("{}, expired or purged before being consumed", summary.lost))),
    );
    facts.extend(status.topics.iter().map(|it| ("filter", format!("{}: {}", it.topic, it.filter))));

    let behind = count(summary.lag, "message");
    let mut parts = vec![format!("group {}: {behind} behind\n{}", status.name, fields(facts))];
    if summary.members > 0 {
        parts.push(members("MEMBER", status, |topic| &topic.members));
    }
    if summary.refused > 0 {
        parts.push(members("REFUSED", status, |topic| &topic.refused));
    }
    if !status.queues.is_empty() {
        let row = |it: &GroupQueue| {
            let numbers = [it.queue.into(), it.offset, it.end, it.lag, it.leased].into_iter();
            let numbers = numbers.chain(has_lost.then_some(it.lost)).map(|it| it.to_string());
            [it.topic.to_string()].into_iter().chain(numbers)
        };
        parts.push(table(
            ["TOPIC", "QUEUE", "OFFSET", "END", "LAG", "LEASED"]
                .into_iter()
                .chain(has_lost.then_some("LOST")),
            1,
            status.queues.iter().map(row),
        ));
    }
    (Detail { summary, subscriptions: &status.topics, queues: &status.queues }, parts.join("\n\n"))
}

/// The settings that a group has, now that it is `done`.
pub fn settings(done: &str, group: &Name, settings: &GroupSettings) -> String {
    format!("{done} group {group}\n{}", fields(setting_fields(group, settings)))
}

fn setting_fields(group: &Name, settings: &GroupSettings) -> [(&'static str, String); 4] {
    let waits = match &settings.retry_waits_ms[..] {
        [] => "default".into(),
        waits => Vec::from_iter(waits.iter().copied().map(duration)).join(" "),
    };
    let own_topic = || format!("{DEAD_LETTER_TOPIC_PREFIX}{group}");
    [
        ("state", state(settings)),
        ("retries", settings.retries_max.map_or("unlimited".into(), |limit| limit.to_string())),
        ("retry waits", waits),
        ("dead-letter topic", settings.dead_letter_topic.as_ref().map_or_else(own_topic, Name::to_string)),
    ]
}

fn state(settings: &GroupSettings) -> String {
    [if settings.paused { "paused" } else { "active" }, if settings.ordered { ",ordered" } else { "" }]
        .concat()
}

fn members(title: &str, status: &GroupStatus, of: fn(&GroupTopic) -> &[MemberStatus]) -> String {
    let row = |topic: &GroupTopic, member: &MemberStatus| {
        let (mode, queues) = match member.mode {
            Mode::Lease => ("lease", "any".into()),
            Mode::Offset => ("offset", Vec::from_iter(member.queues.iter().map(u32::to_string)).join(",")),
            Mode::Broadcast => ("broadcast", "all".into()),
            Mode::Pull => ("pull", "its own pick".into()),
        };
        [member.label.clone(), topic.topic.to_string(), mode.into(), member.filter.to_string(), queues]
    };
    let rows = status.topics.iter().flat_map(|topic| of(topic).iter().map(move |member| row(topic, member)));
    table([title, "TOPIC", "MODE", "FILTER", "QUEUES"], 5, rows)
}
