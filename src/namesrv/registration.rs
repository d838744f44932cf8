//! What a broker tells a name server, and its form on the wire.

use super::table::SHARES_MAX;
use crate::model::limits::NAME_BYTES_MAX;
use crate::model::{Error, ErrorCode, Result};
use crate::wire::remoting::routes::{QueueData, loose_json};
use crate::wire::remoting::{Command, codes::request};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use smol_str::SmolStr;
use std::io::{self, Read};
use std::{collections::BTreeMap, time::Duration};

/// How zlib starts, and JSON cannot. RocketMQ's brokers say `compressed=false` even when they compress.
const ZLIB_MARK: u8 = 0x78;
const INFLATED_BYTES_MAX: u64 = 64 << 20;
/// A host's name and a port.
const ADDR_BYTES_MAX: usize = 260;

/// A topic's queues on one broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicRoute {
    /// How many queues consumers read.
    #[serde(rename = "readQueueNums")]
    pub read_queues: u32,
    /// How many queues producers write to.
    #[serde(rename = "writeQueueNums")]
    pub write_queues: u32,
    /// Bits of [`perm`](crate::wire::remoting::routes::perm): 4 read, 2 write, 1 inherit.
    pub perm: u32,
    /// Whether keys must keep their queues while a broker is down.
    #[serde(rename = "order")]
    pub is_ordered: bool,
}

impl TopicRoute {
    /// Stands for a deleted topic, since RocketMQ has no request that takes a topic from one broker.
    pub(super) const GONE: Self = Self { read_queues: 0, write_queues: 0, perm: 0, is_ordered: false };

    pub(super) fn of(queues: &QueueData, is_ordered: bool) -> Self {
        let QueueData { read_queues, write_queues, perm, .. } = *queues;
        Self { read_queues, write_queues, perm, is_ordered }
    }

    pub(super) fn on(self, broker_name: SmolStr) -> QueueData {
        let Self { read_queues, write_queues, perm, .. } = self;
        QueueData { broker_name, perm, read_queues, write_queues, topic_sys_flag: 0 }
    }
}

/// One process: a master or one of its slaves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub cluster: SmolStr,
    pub name: SmolStr,
    pub id: i64,
    pub addr: SmolStr,
}

/// Changes whenever a broker's topics do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataVersion {
    pub counter: i64,
    /// Rises with each election, so that a deposed master cannot come back.
    pub state_version: i64,
    pub timestamp: i64,
}

/// A member, and some or all of its topics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub member: Member,
    /// Where its slaves copy from.
    pub replication_addr: SmolStr,
    /// Given by brokers that send heartbeats more often than usual.
    pub silence_max: Option<Duration>,
    pub version: DataVersion,
    pub topics: Vec<(SmolStr, TopicRoute)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "T: Default + Deserialize<'de>"))]
struct Body<T> {
    topic_config_serialize_wrapper: Topics<T>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "T: Default + Deserialize<'de>"))]
struct Topics<T> {
    data_version: DataVersion,
    topic_config_table: BTreeMap<SmolStr, T>,
}

/// RocketMQ's brokers accept and register topics that no client can use, such as one with −1 queues.
#[derive(Deserialize)]
#[serde(untagged)]
enum Stated {
    Route(TopicRoute),
    Unusable(IgnoredAny),
}

type StatedTopics = Vec<(SmolStr, Option<Stated>)>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NamedRoute<'a> {
    topic_name: &'a str,
    #[serde(flatten)]
    route: TopicRoute,
}

impl Member {
    pub fn read(request: &Command) -> Result<Self> {
        Ok(Self {
            cluster: bounded("cluster's name", request.get("clusterName")?, NAME_BYTES_MAX)?,
            name: bounded("broker's name", request.get("brokerName")?, NAME_BYTES_MAX)?,
            id: request.optional("brokerId")?.unwrap_or_default(),
            addr: bounded("broker's address", request.get("brokerAddr")?, ADDR_BYTES_MAX)?,
        })
    }

    /// A request that says who sends it.
    pub fn request(&self, code: i32) -> Command {
        let request = Command::request(code).with("clusterName", &self.cluster).with("brokerId", self.id);
        request.with("brokerName", &self.name).with("brokerAddr", &self.addr)
    }
}

impl Registration {
    /// That of a broker with no slaves.
    pub fn new(member: Member, version: DataVersion, topics: Vec<(SmolStr, TopicRoute)>) -> Self {
        Self { member, replication_addr: SmolStr::default(), silence_max: None, version, topics }
    }

    pub fn read(request: &Command) -> Result<Self> {
        let invalid = |problem| Error::new(ErrorCode::Invalid, problem);
        let stated = request.optional::<i64>("bodyCrc32")?.unwrap_or_default();
        if stated != 0 && stated != i64::from(checksum(&request.body)) {
            return Err(invalid("the body does not match its checksum".into()));
        }
        let (version, topics) = if request.body.is_empty() {
            Default::default()
        } else if request.body[0] == ZLIB_MARK {
            inflate(&request.body)
                .map_err(|cause| invalid(format!("the compressed body is wrong: {cause}")))?
        } else {
            let topics = loose_json::<Body<Option<Stated>>>(request)?.topic_config_serialize_wrapper;
            (topics.data_version, topics.topic_config_table.into_iter().collect())
        };
        let replication_addr = request.text("haServerAddr").unwrap_or_default().into();
        let member = Member::read(request)?;
        Ok(Self {
            topics: usable(topics, &member),
            member,
            replication_addr: bounded("replication address", replication_addr, ADDR_BYTES_MAX)?,
            silence_max: request.optional("heartbeatTimeoutMillis")?.map(Duration::from_millis),
            version,
        })
    }

    pub fn request(&self) -> Command {
        let named = self
            .topics
            .iter()
            .map(|(name, route)| (name.clone(), NamedRoute { topic_name: name, route: *route }));
        let topics = Topics { data_version: self.version, topic_config_table: named.collect() };
        let request = self.member.request(request::REGISTER_BROKER);
        let request = request.with_json(&Body { topic_config_serialize_wrapper: topics });
        let checksum = checksum(&request.body);
        request
            .with("haServerAddr", &self.replication_addr)
            .with("compressed", false)
            .with("bodyCrc32", checksum)
    }
}

/// Leaves out the topics that cannot have a route, so that the broker's others get theirs.
fn usable(stated: StatedTopics, member: &Member) -> Vec<(SmolStr, TopicRoute)> {
    let (mut topics, mut skipped) = (Vec::with_capacity(stated.len()), Vec::new());
    for (name, route) in stated {
        match route {
            Some(Stated::Route(route)) if name.len() <= NAME_BYTES_MAX => topics.push((name, route)),
            _ => skipped.push(name),
        }
    }
    if let Some(first) = skipped.first() {
        tracing::warn!(
            "skipped {} of broker {}'s topics, such as {first:.NAME_BYTES_MAX$}: a name is over {NAME_BYTES_MAX} \
             bytes, or a queue count or permission is negative or unreadable",
            skipped.len(),
            member.name
        );
    }
    topics
}

fn bounded(what: &str, text: SmolStr, bytes_max: usize) -> Result<SmolStr> {
    match text.len() {
        bytes if bytes > bytes_max => Err(Error::over_limit(&format!("bytes in a {what}"), bytes, bytes_max)),
        _ => Ok(text),
    }
}

fn checksum(body: &[u8]) -> u32 {
    crc32fast::hash(body) & i32::MAX as u32
}

/// Reads zlib around: the version as JSON, a count, and that many topics as `name read write perm …`.
/// Each text follows its length. What comes after them is of no use here.
fn inflate(body: &[u8]) -> io::Result<(DataVersion, StatedTopics)> {
    fn number(input: &mut impl Read) -> io::Result<u32> {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
    }
    fn text(input: &mut impl Read) -> io::Result<String> {
        let length = number(input)?;
        let text = io::read_to_string(input.take(length.into()))?;
        if text.len() == length as usize { Ok(text) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
    fn topic(line: String) -> (SmolStr, Option<Stated>) {
        let mut words = line.split(' ');
        let (name, mut number) = (words.next().unwrap_or_default().into(), || words.next()?.parse().ok());
        let mut route = || {
            Some(TopicRoute {
                read_queues: number()?,
                write_queues: number()?,
                perm: number()?,
                is_ordered: false,
            })
        };
        (name, route().map(Stated::Route))
    }

    let mut input = io::BufReader::new(flate2::bufread::ZlibDecoder::new(body).take(INFLATED_BYTES_MAX));
    let (version, count) = (serde_json::from_str(&text(&mut input)?)?, number(&mut input)? as usize);
    if count > SHARES_MAX {
        return Err(io::Error::other(Error::over_limit("topics", count, SHARES_MAX)));
    }
    let topics = (0..count).map(|_| text(&mut input).map(topic));
    Ok((version, topics.collect::<io::Result<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    const ROUTE: TopicRoute = TopicRoute { read_queues: 8, write_queues: 4, perm: 6, is_ordered: false };

    fn registration() -> Registration {
        let member = Member { cluster: "c".into(), name: "a".into(), id: 1, addr: "h:1".into() };
        let version = DataVersion { counter: 3, state_version: 2, timestamp: 1 };
        Registration::new(member, version, vec![("orders".into(), ROUTE)])
    }

    #[test]
    fn what_is_written_reads_back_unless_it_was_damaged() {
        let request = registration().request();
        assert_eq!(Registration::read(&request), Ok(registration()));
        let damaged = String::from_utf8_lossy(&request.body).replace("orders", "orderz");
        assert!(
            Registration::read(&request.with_body(damaged)).unwrap_err().to_string().contains("checksum")
        );
    }

    #[test]
    fn an_unusable_topic_is_skipped() {
        let request = registration().request();
        let mut body: serde_json::Value = request.json().unwrap();
        let table = &mut body["topicConfigSerializeWrapper"]["topicConfigTable"];
        table["a".repeat(NAME_BYTES_MAX + 1)] = table["orders"].clone();
        table["negative"] = serde_json::json!({ "readQueueNums": -1, "writeQueueNums": 4, "perm": 6 });
        table["null"] = serde_json::Value::Null;
        let request = registration().member.request(request.code).with_json(&body);
        assert_eq!(Registration::read(&request), Ok(registration()));
    }

    #[test]
    fn a_compressed_body_is_read_and_no_cut_of_one_is() {
        let sized = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
        let version = sized(r#"{"counter":3,"stateVersion":2,"timestamp":1}"#);
        let topics = ["skipped -1 4 6 SINGLE_TAG {}", "orders 8 4 6 SINGLE_TAG {}"].map(sized);
        let plain = [version, vec![0, 0, 0, 2], topics.concat()].concat();
        let read = |plain: &[u8]| {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain).unwrap();
            let request = registration().member.request(request::REGISTER_BROKER).with("compressed", false);
            Registration::read(&request.with_body(encoder.finish().unwrap()))
        };
        assert_eq!(read(&plain), Ok(registration()));
        assert!((0..plain.len()).all(|cut| read(&plain[..cut]).is_err()));
    }
}
