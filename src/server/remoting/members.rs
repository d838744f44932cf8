//! Heartbeats: which groups a connection consumes and produces for.

use super::Session;
use super::directory::{Client, Consumer};
use super::refusal::{Answer, Refusal, success};
use super::subscription::{ConsumerData, Heartbeat, SubscriptionData};
use crate::model::limits::{CLIENT_ID_BYTES_MAX, CONNECTION_MEMBERS_MAX};
use crate::model::{Error, Filter, Name, Result};
use crate::server::budget::{MEMBER_BYTES, PARSED_FACTOR};
use crate::server::connection::spawn;
use crate::server::quota::Portion;
use crate::wire::remoting::{Command, codes::reply};
use smol_str::SmolStr;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{rc::Rc, sync::Arc};

/// A client that is silent for this long is dropped, as in RocketMQ.
const SILENCE_MAX: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Registration {
    said: RefCell<Said>,
    /// The producers' groups that a task is asking about transactions.
    checking: RefCell<BTreeSet<Name>>,
}

/// What the client has said of itself.
#[derive(Default)]
struct Said {
    id: SmolStr,
    language: SmolStr,
    version: i32,
    heard_at: Option<Instant>,
    consumers: BTreeMap<Name, Rc<Subscriber>>,
    /// Each with when a heartbeat last named it. A proxy names its groups a few at a time.
    producers: BTreeMap<Name, Instant>,
    /// For all this, and for the seats that follow from it.
    memory: Option<Portion>,
}

/// One group's consumer on this connection.
pub struct Subscriber {
    pub data: Arc<ConsumerData>,
    /// By topic: the filter, and the version that the client gave it.
    pub subscriptions: BTreeMap<Name, (Result<Filter>, i64)>,
}

impl Session {
    pub(super) async fn heartbeat(self: &Rc<Self>, request: &Command) -> Answer {
        let Heartbeat { client_id, consumers, producers } = request.json()?;
        let (consumers, producers) = (consumers.unwrap_or_default(), producers.unwrap_or_default());
        let count = producers.len() + consumers.iter().map(|it| 1 + it.subscriptions().len()).sum::<usize>();
        if count > CONNECTION_MEMBERS_MAX {
            return Err(Error::over_limit(
                "groups and subscriptions on one connection",
                count,
                CONNECTION_MEMBERS_MAX,
            )
            .into());
        }
        if client_id.len() > CLIENT_ID_BYTES_MAX {
            return Err(
                Error::over_limit("bytes in a client id", client_id.len(), CLIENT_ID_BYTES_MAX).into()
            );
        }
        let more_memory = self.room_for_heartbeat(request.body.len(), count)?;
        let mut subscribers = BTreeMap::new();
        for data in consumers {
            // The client's other groups must not suffer for this one, whose own requests are refused.
            let Ok(group) = data.group_name.parse() else { continue };
            if self.ensure_group(&group).await.is_ok() {
                let parse =
                    |it: &SubscriptionData| Some((it.topic.parse().ok()?, (it.filter(), it.version())));
                let subscriptions = data.subscriptions().iter().filter_map(parse).collect();
                subscribers.insert(group, Rc::new(Subscriber { data: data.into(), subscriptions }));
            }
        }
        self.hear(request, |said| {
            (said.id, said.consumers) = (client_id, subscribers);
            said.memory = more_memory.or(said.memory.take());
            said.producers.retain(|_, named_at| named_at.elapsed() < SILENCE_MAX);
            producers
                .iter()
                .filter_map(|it| it.group_name.parse().ok())
                .for_each(|group| said.add_producer(group));
        });
        self.reconcile().await;
        Ok(success())
    }

    /// The memory for a heartbeat of `size` bytes that names `count` groups and subscriptions, unless the connection
    /// has enough. So a client that says the same again is never refused.
    fn room_for_heartbeat(&self, size: usize, count: usize) -> Result<Option<Portion>> {
        let said = self.registration.said.borrow();
        let bytes = size * PARSED_FACTOR + count.max(said.producers.len()) * MEMBER_BYTES;
        let has_enough = said.memory.as_ref().is_some_and(|memory| memory.bytes() >= bytes);
        (!has_enough).then(|| self.gate.commons.budget.subscriptions.take(bytes, bytes)).transpose()
    }

    pub(super) async fn unregister(self: &Rc<Self>, request: &Command) -> Answer {
        let (producers, consumers) = (request.text("producerGroup"), request.text("consumerGroup"));
        self.hear(request, |said| {
            said.producers.retain(|group, _| Some(group.as_str()) != producers);
            said.consumers.retain(|group, _| Some(group.as_str()) != consumers);
        });
        self.end_pops(|group, _| Some(group.as_str()) == consumers);
        self.reconcile().await;
        Ok(success())
    }

    pub(super) fn unregister_all(self: &Rc<Self>) {
        let was_heard = self.registration.said.take().heard_at.is_some();
        if was_heard && !self.shard.is_stopping() {
            let session = self.clone();
            spawn(async move { session.reconcile().await });
        }
    }

    /// A request names its sender, who may get a reply before its first heartbeat.
    pub(super) fn note_id(self: &Rc<Self>, id: &str, request: &Command) {
        if self.registration.said.borrow().id.is_empty() && id.len() <= CLIENT_ID_BYTES_MAX {
            self.hear(request, |said| said.id = id.into());
            self.publish();
        }
    }

    fn hear(self: &Rc<Self>, request: &Command, change: impl FnOnce(&mut Said)) {
        if !self.is_closed.get() {
            let mut said = self.registration.said.borrow_mut();
            (said.language, said.version, said.heard_at) =
                (request.language.clone(), request.version, Some(Instant::now()));
            change(&mut said);
        }
    }

    pub(super) fn subscriber(&self, group: &Name) -> Option<Rc<Subscriber>> {
        self.registration.said.borrow().consumers.get(group).cloned()
    }

    pub(super) fn subscribers(&self) -> BTreeMap<Name, Rc<Subscriber>> {
        self.registration.said.borrow().consumers.clone()
    }

    pub(super) fn client_id(&self) -> SmolStr {
        self.registration.said.borrow().id.clone()
    }

    pub(super) fn tend_registration(self: &Rc<Self>) {
        let Some(heard_at) = self.registration.said.borrow().heard_at else { return };
        if heard_at.elapsed() > SILENCE_MAX {
            return self.unregister_all();
        }
        self.start_checking();
        self.tend_seats();
    }

    fn start_checking(self: &Rc<Self>) {
        let Registration { said, checking, .. } = &self.registration;
        let is_new =
            |group: &&Name| self.shard.has_group(group) && checking.borrow_mut().insert((*group).clone());
        let groups = Vec::from_iter(said.borrow().producers.keys().filter(is_new).cloned());
        for group in groups {
            let session = self.clone();
            spawn(async move {
                let Registration { said, checking, .. } = &session.registration;
                _ = session.check_back(&group, || said.borrow().producers.contains_key(&group)).await;
                checking.borrow_mut().remove(&group);
            });
        }
    }

    /// Tells the directory what the connection now is.
    pub(super) fn publish(self: &Rc<Self>) {
        let said = self.registration.said.borrow();
        let consumer = |(group, subscriber): (&Name, &Rc<Subscriber>)| {
            let is_refused = self.seating.is_refused(group);
            (group.clone(), Consumer { data: subscriber.data.clone(), is_refused })
        };
        let client = said.heard_at.map(|_| Client {
            address: self.office.register(self),
            id: said.id.clone(),
            peer: self.peer,
            language: said.language.clone(),
            version: said.version,
            consumers: said.consumers.iter().map(consumer).collect(),
            producers: said.producers.keys().cloned().collect(),
        });
        self.office.front.directory.set(self.number, client);
    }

    pub(super) fn check_subscription(request: &Command) -> Answer {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            subscription_data: SubscriptionData,
        }
        let filter = request.json::<Body>()?.subscription_data.filter();
        filter.map(|_| success()).map_err(|error| Refusal::new(reply::SUBSCRIPTION_PARSE_FAILED, error))
    }
}

impl Said {
    fn add_producer(&mut self, group: Name) {
        if self.producers.len() < CONNECTION_MEMBERS_MAX {
            self.producers.insert(group, Instant::now());
        }
    }
}
