//! Who reads which queue: the member list from which clients work that out, the broker's own answer, and locks.

use super::Session;
use super::refusal::{Answer, Refusal, success};
use super::topics::find_route;
use crate::model::{GroupSettings, MemberId, Name, QueueId};
use crate::wire::remoting::Command;
use crate::wire::remoting::codes::{reply, request};
use crate::wire::remoting::routes::perm;
use serde::{Deserialize, Serialize};
use serde_json::json;
use smol_str::SmolStr;

/// With a topic's name after it, the label of a group whose push consumers are to pop that topic.
pub const POP_LABEL_PREFIX: &str = "rocketmq.pop.";

/// In the order in which clients sort queues.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageQueue {
    pub broker_name: SmolStr,
    /// −1 stands for all.
    pub queue_id: i64,
    pub topic: SmolStr,
}

pub fn is_popped(settings: &GroupSettings, topic: &Name) -> bool {
    settings.labels.iter().any(|(label, _)| label.strip_prefix(POP_LABEL_PREFIX) == Some(topic.as_str()))
}

impl Session {
    pub(super) fn list_members(&self, request: &Command) -> Answer {
        let group = request.get("consumerGroup")?;
        match self.member_ids(&group) {
            ids if ids.is_empty() => {
                Err(Refusal::new(reply::SYSTEM_ERROR, format!("group {group} has no consumer")))
            }
            ids => Ok(success().with_json(&json!({ "consumerIdList": ids }))),
        }
    }

    /// The ids of the members that share the group's queues, sorted.
    ///
    /// A client takes the share at the first place of its id. Where several have one id, each is shown the earlier
    /// ones under the id before, so that they take different shares. If the asker is unknown, they count as one.
    fn member_ids(&self, group: &Name) -> Vec<SmolStr> {
        let clients = self.office.front.directory.consumers(group);
        let sharing = clients.iter().filter(|client| !client.consumers[group].is_refused);
        let mut members = Vec::from_iter(sharing.map(|client| (client.id.clone(), client.address.session)));
        members.sort_unstable();
        match members.iter().position(|(_, session)| *session == self.number) {
            Some(own) => {
                let first = members.partition_point(|(id, _)| *id < members[own].0);
                let before = members[..first].last().cloned().unwrap_or_default();
                members[first..own].fill(before);
            }
            None => members.dedup_by(|a, b| a.0 == b.0),
        }
        members.into_iter().map(|(id, _)| id).collect()
    }

    pub(super) async fn assign(&self, request: &Command) -> Answer {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            topic: SmolStr,
            consumer_group: SmolStr,
            client_id: SmolStr,
            strategy_name: Option<SmolStr>,
            message_model: Option<SmolStr>,
        }
        let body: Body = request.json()?;
        let (topic, group) = (body.topic.parse()?, body.consumer_group.parse()?);
        let is_broadcast = body.message_model.as_deref() == Some("BROADCASTING");
        self.note_assigned(&group);
        let pops = !is_broadcast
            && self.shard.group_settings(&group).is_ok_and(|settings| is_popped(&settings, &topic));
        let (mut queues, members) = (self.readable_queues(&topic, pops).await, self.member_ids(&group));
        // With no assignments at all, and not an empty list, a client keeps what it has.
        if queues.is_empty() || members.is_empty() {
            return Ok(success().with_json(&json!({})));
        }
        if !pops && !is_broadcast {
            let (own, count) = (members.iter().position(|id| *id == body.client_id), queues.len());
            let share = match (body.strategy_name.as_deref().unwrap_or("AVG"), own) {
                (_, None) => Vec::new(),
                ("AVG_BY_CIRCLE", Some(own)) => Vec::from_iter((own..count).step_by(members.len())),
                ("AVG", Some(own)) => {
                    let start =
                        |place: usize| place * (count / members.len()) + place.min(count % members.len());
                    Vec::from_iter(start(own)..start(own + 1))
                }
                (other, _) => {
                    return Err(Refusal::new(
                        reply::SYSTEM_ERROR,
                        format!("the broker has no strategy {other:?}"),
                    ));
                }
            };
            queues = share.into_iter().map(|place| queues[place].clone()).collect();
        }
        let assignment = |queue| json!({ "messageQueue": queue, "mode": if pops { "POP" } else { "PULL" } });
        Ok(success().with_json(
            &json!({ "messageQueueAssignments": Vec::from_iter(queues.into_iter().map(assignment)) }),
        ))
    }

    /// The topic's queues on every broker, sorted; or if it is `popped`, one for each broker. None if
    /// the other brokers are unknown, since consumers would drop their queues.
    async fn readable_queues(&self, topic: &Name, popped: bool) -> Vec<MessageQueue> {
        let Some(route) = self.office.front.registrar.route(topic).await else { return Vec::new() };
        let identity = self.identity();
        let others = route.queues.into_iter().filter(|share| share.broker_name != identity.name.as_str());
        let own = find_route(identity, &self.shard, topic)
            .map(|own| (identity.name.as_str().into(), own.read_queues, own.perm));
        let shares = others.map(|share| (share.broker_name, share.read_queues, share.perm)).chain(own);
        let mut queues = Vec::new();
        for (broker_name, count, _) in shares.filter(|(.., perm)| perm & perm::READ != 0) {
            let numbers = if popped { -1..0 } else { 0..i64::from(count.min(u16::MAX.into())) };
            queues.extend(numbers.map(|queue_id| MessageQueue {
                broker_name: broker_name.clone(),
                queue_id,
                topic: topic.as_str().into(),
            }));
        }
        queues.sort_unstable();
        queues
    }

    pub(super) async fn lock(&self, request: &Command) -> Answer {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            client_id: SmolStr,
            consumer_group: SmolStr,
            #[serde(default)]
            mq_set: Vec<MessageQueue>,
        }
        let Body { client_id, consumer_group, mq_set } = request.json()?;
        let (group, holder) =
            (consumer_group.parse()?, MemberId(xxhash_rust::xxh3::xxh3_64(client_id.as_bytes()) | 1));
        self.ensure_group(&group).await?;
        let find = |named: MessageQueue| {
            let topic = self.shard.topic(&named.topic.parse().ok()?).ok()?;
            let index = named.queue_id.try_into().ok().filter(|index| *index < topic.queues)?;
            Some((named, QueueId { topic: topic.id, index }))
        };
        let (named, queues): (Vec<_>, Vec<_>) = mq_set.into_iter().filter_map(find).unzip();
        if request.code == request::UNLOCK_BATCH_MQ {
            return Ok(self.shard.unlock(&group, holder, queues).await.map(|()| success())?);
        }
        let locked = named
            .into_iter()
            .zip(self.shard.lock(&group, holder, queues).await?)
            .filter(|(_, is_locked)| *is_locked);
        Ok(success().with_json(&json!({ "lockOKMQSet": Vec::from_iter(locked.map(|(queue, _)| queue)) })))
    }
}
