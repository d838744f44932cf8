//! What a name server says of topics and brokers.

use super::{Command, codes::request};
use crate::model::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use smol_str::SmolStr;
use std::collections::{BTreeMap, BTreeSet};

/// The bits of a topic's permission.
pub mod perm {
    /// New topics may copy this one.
    pub const INHERIT: u32 = 1;
    /// It takes sends.
    pub const WRITE: u32 = 2;
    /// It may be read.
    pub const READ: u32 = 4;
}

/// The id of the one broker of a name that takes sends.
pub const MASTER_ID: i64 = 0;

/// Where a topic's queues are: the reply to `GET_ROUTEINFO_BY_TOPIC`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    /// The brokers that have the topic.
    #[serde(rename = "brokerDatas")]
    pub brokers: Vec<BrokerData>,
    /// Obsolete, and left empty, but some clients look for it.
    #[serde(skip_deserializing)]
    pub filter_server_table: BTreeMap<String, Vec<String>>,
    /// For an ordered topic, `broker:queues;…`: its queues for sends, whether their brokers are up or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_topic_conf: Option<String>,
    /// Each broker's share.
    #[serde(rename = "queueDatas")]
    pub queues: Vec<QueueData>,
}

/// A master and its slaves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BrokerData {
    /// Each one's `host:port`, by its id.
    #[serde(rename = "brokerAddrs")]
    pub addrs: BTreeMap<i64, String>,
    /// The name that they share.
    #[serde(rename = "brokerName")]
    pub name: SmolStr,
    /// Their cluster's name.
    pub cluster: SmolStr,
    /// Whether a slave stands in for a lost master.
    #[serde(rename = "enableActingMaster")]
    pub has_acting_master: bool,
}

/// A topic's queues on one broker. They are numbered from 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueData {
    /// A [`BrokerData::name`].
    pub broker_name: SmolStr,
    /// Bits of [`perm`].
    pub perm: u32,
    /// How many queues consumers read.
    #[serde(rename = "readQueueNums")]
    pub read_queues: u32,
    /// Marks the topics of RocketMQ's unit mode.
    pub topic_sys_flag: i32,
    /// How many queues producers write to.
    #[serde(rename = "writeQueueNums")]
    pub write_queues: u32,
}

/// Every broker: the reply to `GET_BROKER_CLUSTER_INFO`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Clusters {
    /// By name.
    #[serde(rename = "brokerAddrTable")]
    pub brokers: BTreeMap<SmolStr, BrokerData>,
    /// The names of each cluster's brokers.
    #[serde(rename = "clusterAddrTable")]
    pub clusters: BTreeMap<SmolStr, BTreeSet<SmolStr>>,
}

/// Topics' names: the reply to `GET_ALL_TOPIC_LIST_FROM_NAMESERVER`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicList {
    /// In the list of system topics, a broker that knows more of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_addr: Option<String>,
    /// In no order.
    #[serde(rename = "topicList")]
    pub topics: Vec<SmolStr>,
}

impl Route {
    /// Asks for a topic's route. The reply's code is `TOPIC_NOT_EXIST` if no broker has it.
    pub fn request(topic: &str) -> Command {
        Command::request(request::GET_ROUTEINFO_BY_TOPIC).with("topic", topic)
    }

    /// Reads a successful reply.
    pub fn read(reply: &Command) -> Result<Self> {
        loose_json(reply)
    }

    /// The address that takes sends for the broker of this name, if it is up.
    pub fn master(&self, broker_name: &str) -> Option<&str> {
        self.brokers.iter().find(|broker| broker.name == broker_name)?.master()
    }
}

impl BrokerData {
    /// The address that takes sends, if it is up.
    pub fn master(&self) -> Option<&str> {
        self.addrs.get(&MASTER_ID).map(String::as_str)
    }
}

impl QueueData {
    /// Whether producers may send here.
    pub fn is_writable(&self) -> bool {
        self.perm & perm::WRITE != 0
    }

    /// Whether consumers may read here.
    pub fn is_readable(&self) -> bool {
        self.perm & perm::READ != 0
    }
}

impl Clusters {
    /// Asks for every broker.
    pub fn request() -> Command {
        Command::request(request::GET_BROKER_CLUSTER_INFO)
    }

    /// Reads a successful reply.
    pub fn read(reply: &Command) -> Result<Self> {
        loose_json(reply)
    }
}

/// Reads a body as RocketMQ writes it: JSON, but for keys that are bare integers.
pub fn loose_json<T: DeserializeOwned>(command: &Command) -> Result<T> {
    Command::default().with_body(quote_integer_keys(&command.body)).json()
}

fn quote_integer_keys(json: &[u8]) -> Vec<u8> {
    let (mut quoted, mut is_in_text, mut is_escaped) = (Vec::with_capacity(json.len() + 16), false, false);
    for &byte in json {
        if is_in_text {
            (is_in_text, is_escaped) = (is_escaped || byte != b'"', !is_escaped && byte == b'\\');
        } else if byte == b'"' {
            is_in_text = true;
        } else if byte == b':' {
            let digits = quoted.iter().rev().take_while(|byte| matches!(byte, b'0'..=b'9' | b'-')).count();
            if digits > 0 {
                quoted.insert(quoted.len() - digits, b'"');
                quoted.push(b'"');
            }
        }
        quoted.push(byte);
    }
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_is_read_and_written_as_rocketmq_does() {
        let body = concat!(
            r#"{"brokerDatas":[{"brokerAddrs":{"0":"127.0.0.1:10911"},"brokerName":"broker-a","#,
            r#""cluster":"DefaultCluster","enableActingMaster":false}],"filterServerTable":{},"#,
            r#""queueDatas":[{"brokerName":"broker-a","perm":4,"readQueueNums":3,"topicSysFlag":0,"#,
            r#""writeQueueNums":2}]}"#
        );
        let route = Route::read(&Command::reply(0).with_body(body)).unwrap();
        assert_eq!((route.master("broker-a"), route.master("other")), (Some("127.0.0.1:10911"), None));
        let queues = &route.queues[0];
        assert_eq!((queues.read_queues, queues.write_queues), (3, 2));
        assert!(queues.is_readable() && !queues.is_writable());
        assert_eq!(Command::reply(0).with_json(&route).body, body);
    }

    #[test]
    fn bare_integer_keys_are_read() {
        let body = r#"{"brokerAddrTable":{"a":{"brokerAddrs":{0:"10.0.0.1:1",12:"\"{1:\\",-1:"[::1]:2"},
            "brokerName":"a","cluster":"c"}},"clusterAddrTable":{"c":["a"]}}"#;
        let clusters = Clusters::read(&Command::reply(0).with_body(body)).unwrap();
        let addrs = [(0, "10.0.0.1:1"), (12, "\"{1:\\"), (-1, "[::1]:2")].map(|(id, addr)| (id, addr.into()));
        assert_eq!(clusters.brokers["a"].addrs, addrs.into());
        assert!(clusters.clusters["c"].contains("a"));
        assert!(Clusters::read(&Command::reply(0).with_body("{0:")).is_err());
    }
}
