//! A name server's answer to each request.

use super::registration::{DataVersion, Member, Registration, TopicRoute};
use super::table::{Source, Table};
use super::{lock, values::Values};
use crate::model::Result;
use crate::wire::remoting::Command;
use crate::wire::remoting::codes::{reply, request::*};
use crate::wire::remoting::routes::{MASTER_ID, Route, TopicList};
use serde_json::json;
use smol_str::SmolStr;
use std::{sync::Mutex, time::Instant};

/// All that a name server knows.
#[derive(Default)]
pub struct State {
    /// The broker in this process takes the lock too, so bodies are parsed and written outside it.
    pub table: Mutex<Table>,
    values: Mutex<Values>,
}

impl State {
    pub fn answer(&self, request: &Command, source: Source, now: Instant) -> Command {
        let answer = match request.code {
            GET_ROUTEINFO_BY_TOPIC => self.route(request),
            GET_BROKER_CLUSTER_INFO => Ok(self.clusters()),
            GET_ALL_TOPIC_LIST_FROM_NAMESERVER | GET_TOPICS_BY_CLUSTER => {
                Ok(self.topics(request.text("cluster")))
            }
            GET_SYSTEM_TOPIC_LIST_FROM_NS => Ok(self.system_topics()),
            REGISTER_BROKER => self.register(request, source, now).inspect_err(|error| {
                let addr = request.text("brokerAddr").unwrap_or_default();
                tracing::warn!("refused the registration of the broker at {addr:.260}: {error}");
            }),
            UNREGISTER_BROKER => self.unregister(request, source),
            QUERY_DATA_VERSION | BROKER_HEARTBEAT => self.hear(request, now),
            GET_BROKER_MEMBER_GROUP => self.members(request),
            REGISTER_TOPIC_IN_NAMESRV => self.register_topic(request),
            DELETE_TOPIC_IN_NAMESRV => self.delete_topic(request),
            WIPE_WRITE_PERM_OF_BROKER => self.set_writable(request, false, "wipeTopicCount"),
            ADD_WRITE_PERM_OF_BROKER => self.set_writable(request, true, "addTopicCount"),
            PUT_KV_CONFIG | GET_KV_CONFIG | DELETE_KV_CONFIG => self.value(request),
            GET_KVLIST_BY_NAMESPACE => self.values(request),
            code => Ok(Command::reply(reply::REQUEST_CODE_NOT_SUPPORTED)
                .with_remark(format_args!("request type {code} not supported by a name server"))),
        };
        answer.unwrap_or_else(|error| Command::reply(reply::SYSTEM_ERROR).with_remark(error))
    }

    fn route(&self, request: &Command) -> Result<Command> {
        let topic: SmolStr = request.get("topic")?;
        let route = lock(&self.table).route(&topic);
        Ok(match route {
            Some(route) => success().with_json(&route),
            // RocketMQ's words, which its tools and their users look for.
            None => Command::reply(reply::TOPIC_NOT_EXIST)
                .with_remark(format_args!("No topic route info in name server for the topic: {topic}")),
        })
    }

    fn clusters(&self) -> Command {
        let clusters = lock(&self.table).clusters();
        success().with_json(&clusters)
    }

    fn topics(&self, cluster: Option<&str>) -> Command {
        let topics = lock(&self.table).topics(cluster);
        success().with_json(&TopicList { broker_addr: None, topics })
    }

    /// Each cluster and each broker has a topic of its own name.
    fn system_topics(&self) -> Command {
        let all = lock(&self.table).clusters();
        let broker_addr = all.brokers.values().find_map(|broker| broker.addrs.values().next().cloned());
        let topics = all.clusters.into_keys().chain(all.brokers.into_keys()).collect();
        success().with_json(&TopicList { broker_addr, topics })
    }

    fn register(&self, request: &Command, source: Source, now: Instant) -> Result<Command> {
        let registration = Registration::read(request)?;
        let (Member { name, id, .. }, mut table) = (registration.member.clone(), lock(&self.table));
        table.register(registration, source, now)?;
        Ok(match table.master(&name).filter(|_| id != MASTER_ID) {
            Some((addr, replication)) => success().with("masterAddr", addr).with("haServerAddr", replication),
            None => success(),
        })
    }

    fn unregister(&self, request: &Command, source: Source) -> Result<Command> {
        let member = Member::read(request)?;
        lock(&self.table).unregister(&member, source);
        Ok(success())
    }

    fn hear(&self, request: &Command, now: Instant) -> Result<Command> {
        let member = Member::read(request)?;
        let known = lock(&self.table).hear(&member, now);
        if request.code == BROKER_HEARTBEAT {
            return Ok(success());
        }
        let reply = success().with("changed", known != Some(request.json::<DataVersion>()?));
        Ok(match known {
            Some(known) => reply.with_json(&known),
            None => reply,
        })
    }

    fn members(&self, request: &Command) -> Result<Command> {
        let (cluster, name): (SmolStr, SmolStr) = (request.get("clusterName")?, request.get("brokerName")?);
        let addrs = lock(&self.table).broker(&name).unwrap_or_default().addrs;
        let group = json!({ "cluster": cluster, "brokerName": name, "brokerAddrs": addrs });
        Ok(success().with_json(&json!({ "brokerMemberGroup": group })))
    }

    fn register_topic(&self, request: &Command) -> Result<Command> {
        let (topic, route): (SmolStr, _) = (request.get("topic")?, Route::read(request)?);
        // Only ringmq's brokers send it.
        let is_ordered = request.optional("order")?.unwrap_or_default();
        for queues in &route.queues {
            let route = TopicRoute::of(queues, is_ordered);
            lock(&self.table).set_topic(topic.clone(), &queues.broker_name, route)?;
        }
        Ok(success())
    }

    fn delete_topic(&self, request: &Command) -> Result<Command> {
        let topic: SmolStr = request.get("topic")?;
        lock(&self.table).delete_topic(&topic, request.text("clusterName"));
        Ok(success())
    }

    fn set_writable(&self, request: &Command, is_writable: bool, field: &'static str) -> Result<Command> {
        let broker: SmolStr = request.get("brokerName")?;
        let topics = lock(&self.table).set_writable(&broker, is_writable);
        Ok(success().with(field, topics))
    }

    fn value(&self, request: &Command) -> Result<Command> {
        let (namespace, key): (SmolStr, SmolStr) = (request.get("namespace")?, request.get("key")?);
        let mut values = lock(&self.values);
        match request.code {
            PUT_KV_CONFIG => values.put(&namespace, &key, request.text("value").unwrap_or_default())?,
            DELETE_KV_CONFIG => values.delete(&namespace, &key),
            _ => {
                let found = values.get(&namespace, &key).map(|value| success().with("value", value));
                return Ok(found.unwrap_or_else(|| not_found(&format!("{namespace} has no key {key}"))));
            }
        }
        Ok(success())
    }

    fn values(&self, request: &Command) -> Result<Command> {
        let (namespace, values): (SmolStr, _) = (request.get("namespace")?, lock(&self.values));
        Ok(match values.list(&namespace) {
            table if table.is_empty() => not_found(&format!("{namespace} has no keys")),
            table => success().with_json(&json!({ "table": table })),
        })
    }
}

fn success() -> Command {
    Command::reply(reply::SUCCESS)
}

fn not_found(remark: &str) -> Command {
    Command::reply(reply::QUERY_NOT_FOUND).with_remark(remark)
}
