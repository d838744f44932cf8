//! Records, field by field, with the names of their topics and groups.

use super::Damaged;
use super::known::Known;
use super::settings::{Subject, title};
use crate::broker::OPERATOR;
use crate::model::{Batch, GroupId, Name, QueueId, Timestamp};
use crate::store::Result;
use crate::store::fact::{Contents, Expiry, Fact, Finished, Parking, Setting, Source, Wait};
use crate::store::offline::{Inventory, Survey};
use crate::store::record::Spot;
use foldhash::HashMap;
use serde_json::{Value, json};
use std::fmt;
use std::ops::{ControlFlow, Range};

/// Which records to dump.
#[derive(Clone, Debug)]
pub struct Selection {
    /// Those that start at these positions.
    pub positions: Range<u64>,
    /// Only those about this topic.
    pub topic: Option<Name>,
}

/// One record of the log. It shows as one line: its position, its kind, and `name=value` for each field.
#[derive(Clone, Debug)]
pub struct Dumped {
    /// Where it is in the log.
    pub position: u64,
    /// What it states.
    pub kind: &'static str,
    /// In order. A topic or a group whose name is not known is `#` and its id.
    pub fields: Vec<(&'static str, Value)>,
    /// When its messages were stored.
    pub stored_at: Timestamp,
    /// Those that it holds, if any.
    pub messages: Batch,
}

impl Dumped {
    /// The value of one of its fields.
    pub fn field(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }
}

impl fmt::Display for Dumped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.position, self.kind)?;
        let is_plain = |text: &str| text.trim_start_matches('#').parse::<Name>().is_ok();
        self.fields.iter().try_for_each(|(name, value)| match value {
            Value::String(text) if is_plain(text) => write!(f, " {name}={text}"),
            _ => write!(f, " {name}={value}"),
        })
    }
}

pub trait Names {
    fn find(&self, subject: Subject) -> Option<Name>;

    fn name(&self, subject: Subject) -> String {
        match (self.find(subject), subject) {
            (Some(name), _) => name.to_string(),
            (None, Subject::Group(OPERATOR)) => "#operator".into(),
            (None, _) => format!("#{}", subject.id()),
        }
    }
}

impl Names for HashMap<Subject, Name> {
    fn find(&self, subject: Subject) -> Option<Name> {
        self.get(&subject).cloned()
    }
}

pub async fn dump(
    inventory: &Inventory,
    Selection { positions, topic }: &Selection,
    mut seen: impl FnMut(Dumped) -> ControlFlow<()>,
) -> Result<Vec<Damaged>> {
    let named = |setting: &Setting| Some((Subject::of(setting), title(setting)?.1));
    let (mut names, mut named_to) = (HashMap::default(), 0);
    for known in [Some(Known::base(inventory)), Known::checkpoint(inventory)].into_iter().flatten() {
        names.extend(known.settings().values().filter_map(named));
        named_to = known.position;
    }
    // Names that are newer than the checkpoint are only in the records after it.
    let mut survey = Survey::from(inventory, positions.start.min(named_to));
    let is_wanted = |dumped: &Dumped| {
        let is_topic = |topic: &Name, field| dumped.field(field).is_some_and(|it| it == topic.as_str());
        topic.as_ref().is_none_or(|topic| is_topic(topic, "topic") || is_topic(topic, "source_topic"))
    };
    'log: while let Some(records) = survey.next().await? {
        for (position, record) in records.iter() {
            if let Fact::Setting(setting) = &record.fact {
                names.extend(named(setting));
            }
            let spot = Spot { position, size: record.size() as u32 };
            let dumped = positions.contains(&position).then(|| describe(&names, &record.fact, spot));
            let with_messages = |dumped| match record.fact.contents() {
                Some(it) => Dumped {
                    messages: Batch::from_parsed(it.count, records.bytes.slice_ref(record.body)),
                    ..dumped
                },
                None => dumped,
            };
            if position >= positions.end
                || dumped.filter(is_wanted).is_some_and(|it| seen(with_messages(it)).is_break())
            {
                break 'log;
            }
        }
    }
    let is_selected = |it: &Damaged| {
        it.positions.as_ref().is_some_and(|it| it.start < positions.end && positions.start < it.end)
    };
    Ok(survey.flaws.iter().map(|flaw| Damaged::of(&survey, flaw)).filter(is_selected).collect())
}

pub fn wait_name(wait: Wait) -> String {
    match (wait, wait.level_index()) {
        (_, Some(index)) => format!("level-{}", index + 1),
        (Wait::RETRY, _) => "retry".into(),
        (Wait::TRANSACTION, _) => "transaction".into(),
        _ => "timer".into(),
    }
}

/// Gathers a record's fields.
struct Fields<'a, N> {
    names: &'a N,
    fields: Vec<(&'static str, Value)>,
}

/// All of a record but its messages.
pub fn describe(names: &impl Names, fact: &Fact, Spot { position, size }: Spot) -> Dumped {
    let mut out = Fields { names, fields: Vec::new() };
    let kind = out.fact(fact);
    out.add("bytes", size);
    let stored_at = fact.contents().map(|contents| contents.stored_at).unwrap_or_default();
    Dumped { position, kind, fields: out.fields, stored_at, messages: Batch::default() }
}

impl<N: Names> Fields<'_, N> {
    fn add(&mut self, name: &'static str, value: impl serde::Serialize) -> &mut Self {
        self.fields.push((name, json!(value)));
        self
    }

    fn queue(&mut self, QueueId { topic, index }: QueueId) -> &mut Self {
        self.add("topic", self.names.name(Subject::Topic(topic))).add("queue", index)
    }

    fn group(&mut self, group: GroupId) -> &mut Self {
        self.add("group", self.names.name(Subject::Group(group)))
    }

    fn ranges(&mut self, name: &'static str, ranges: &[Range<u64>]) -> &mut Self {
        self.add(name, Vec::from_iter(ranges.iter().map(|range| [range.start, range.end])))
    }

    fn contents(&mut self, Contents { count, stored_at, sequence, once, .. }: &Contents) {
        self.add("count", count).add("stored_at", stored_at);
        if sequence.stream != 0 {
            self.add("stream", format!("{:016x}", sequence.stream)).add("sequence", sequence.first);
        }
        once.iter().for_each(|once| _ = self.add("key_until", once.until));
    }

    /// Returns its kind.
    fn fact(&mut self, fact: &Fact) -> &'static str {
        match fact {
            Fact::Messages(stamp) => {
                self.queue(stamp.contents.queue).add("offset", stamp.first_offset).contents(&stamp.contents);
                if !stamp.releases.is_empty() {
                    self.add("releases", &stamp.releases);
                }
                "messages"
            }
            Fact::Parked(parking) => self.parked(parking),
            Fact::Setting(setting) => self.setting(setting),
            Fact::Finished(Finished { group, queue, offsets }) => {
                self.group(*group).queue(*queue).ranges("offsets", offsets);
                "finished"
            }
            &Fact::Reset { group, queue, offset, resets } => {
                self.group(group).queue(queue).add("offset", offset).add("resets", resets);
                "reset"
            }
            Fact::Dropped(ticket) => {
                self.queue(ticket.queue).add("parked", ticket.position);
                "dropped"
            }
            Fact::Checked { ticket, checks, next } => {
                self.queue(ticket.queue)
                    .add("parked", ticket.position)
                    .add("checks", checks)
                    .add("due", next.wall);
                "checked"
            }
            Fact::Head { group, queue, head } => {
                self.group(*group).queue(*queue).add("holder", format!("{:016x}", head.holder.0));
                if head.attempts > 0 {
                    self.add("offset", head.offset).add("attempts", head.attempts).add("due", head.due);
                    self.add("cause", head.cause).add("error", &head.error);
                }
                "head"
            }
            Fact::Duplicate { queue, sequence, stored_at } => {
                self.queue(*queue).add("stored_at", stored_at);
                self.add("stream", format!("{:016x}", sequence.stream)).add("sequence", sequence.first);
                "duplicate"
            }
            Fact::Expired(Expiry { queue, front, bytes, missed, parked }) => {
                let missed = missed
                    .iter()
                    .map(|(group, count)| (self.names.name(Subject::Group(*group)), json!(count)));
                let missed = serde_json::Map::from_iter(missed);
                self.queue(*queue).add("start", front.offset).add("freed_bytes", bytes);
                self.add("missed", missed).add("parked", parked);
                "expired"
            }
            Fact::Key { queue, once } => {
                self.queue(*queue).add("key_until", once.until);
                "key"
            }
            Fact::Lost { queue, first_offset, count, .. } => {
                self.queue(*queue).add("offset", first_offset).add("count", count);
                "lost"
            }
            Fact::Blank => "blank",
        }
    }

    fn parked(&mut self, Parking { contents, due, wait, producers, source }: &Parking) -> &'static str {
        self.queue(contents.queue).add("wait", wait_name(*wait)).add("due", due.wall).contents(contents);
        producers.iter().for_each(|producers| _ = self.add("producers", producers));
        let source = match source {
            Source::Producer => return "parked",
            Source::Queue(Finished { group, queue, offsets }) => {
                self.group(*group).ranges("source_offsets", offsets);
                queue
            }
            Source::Transaction(ticket) => {
                self.add("source_parked", ticket.position);
                &ticket.queue
            }
        };
        self.add("source_topic", self.names.name(Subject::Topic(source.topic)))
            .add("source_queue", source.index);
        "parked"
    }

    fn setting(&mut self, setting: &Setting) -> &'static str {
        match setting {
            Setting::Topic(topic) => {
                self.add("topic", &topic.name).add("id", topic.id).add("queues", topic.queues);
                self.add("writable", topic.writable)
                    .add("readable", topic.readable)
                    .add("retention", topic.retention);
                self.add("idempotency_window_ms", topic.idempotency_window_ms).add("labels", &topic.labels);
                "topic"
            }
            Setting::Group(group) => {
                let topics = group.topics.iter().map(|it| (it.topic.to_string(), json!(it.filter)));
                self.add("group", &group.name).add("id", group.id.0).add("settings", &group.settings);
                self.add("topics", serde_json::Map::from_iter(topics));
                "group"
            }
            Setting::TopicDeleted(id) => {
                self.add("topic", self.names.name(Subject::Topic(*id))).add("id", id);
                "topic-deleted"
            }
            Setting::GroupDeleted(id) => {
                self.group(*id).add("id", id.0);
                "group-deleted"
            }
            Setting::Writable(writable) => {
                self.add("writable", writable);
                "broker"
            }
        }
    }
}
