//! RocketMQ's frames, and the bodies in them.

use super::texts::examples;
use crate::model::{Batch, BatchBuilder, Timestamp};
use crate::namesrv::Registration;
use crate::server::{Envelope, Heartbeat};
use crate::wire::remoting::routes::{Clusters, Route};
use crate::wire::remoting::{BatchEntry, Command, FRAME_BYTES_MAX, StoredMessage, frame_len, properties};
use flate2::{Compression, write::ZlibEncoder};
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

const HOST: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 80);
const ENVELOPE: Envelope =
    Envelope { born_at: Timestamp(1), sender: HOST, sys_flag: 0, property_bytes_max: properties::BYTES_MAX };
const PROPERTIES: &str =
    "TAGS\u{1}paid\u{2}KEYS\u{1}a b\u{2}UNIQ_KEY\u{1}7F00000100002A9F0000000000034903\u{2}";
/// How a compressed registration starts.
const ZLIB_MARK: u8 = 0x78;

fn with_body(input: &[u8]) -> Command {
    Command::default().with_body(input.to_vec())
}

fn header(kind: u8, input: &[u8]) -> Option<()> {
    assert!(frame_len(input).unwrap_or_default().is_none_or(|length| length <= FRAME_BYTES_MAX));
    _ = Command::read(&input.to_vec().into());
    let prefix = (u64::from(kind) << 24 | input.len() as u64).to_be_bytes();
    let mut command = Command::read(&[&prefix, input, b"body"].concat().into()).ok()?;
    assert!(command.fields.iter().all(|(name, _)| command.fields.get(name).is_some()));
    let mut written = Vec::new();
    command.write(&mut written);
    assert_eq!(frame_len(&written), Ok(Some(written.len())));
    command.language = "JAVA".into();
    assert_eq!(Command::read(&written.into()), Ok(command));
    Some(())
}

pub fn json_header(input: &[u8]) -> Option<()> {
    header(0, input)
}

pub fn binary_header(input: &[u8]) -> Option<()> {
    header(1, input)
}

pub fn json_headers() -> Vec<Vec<u8>> {
    examples(&[
        r#"{"code":310,"extFields":{"a":"é","i":"K\u0001\"v\\"},"flag":2,"language":"GO","opaque":-7,"version":5}"#,
        r#"{"x":{"y":[1]},"code":11,"remark":null,"extFields":{"queueId":3,"batch":false,"none":null}}"#,
    ])
}

pub fn binary_headers() -> Vec<Vec<u8>> {
    vec![
        b"\x01\x36\x09\x01\x3d\0\0\0\x05\0\0\0\x02\0\0\0\x02hi\0\0\0\x0f\0\x01b\0\0\0\x01t\0\x01c\0\0\0\0"
            .into(),
    ]
}

/// The log takes what was translated without parsing it again.
fn assert_well_formed(batch: &Batch) {
    assert_eq!(Batch::parse(batch.bytes().clone()).as_ref(), Ok(batch));
}

pub fn batch_body(input: &[u8]) -> Option<()> {
    let (mut rest, mut bodies) = (input, Vec::new());
    while let Ok(entry) = BatchEntry::read(&mut rest) {
        let mut written = Vec::new();
        entry.write(&mut written);
        assert_eq!(BatchEntry::read(&mut &written[..]), Ok(entry));
        bodies.push(entry.body);
    }
    let batch = ENVELOPE.batch(&mut BatchBuilder::default(), input, Timestamp::default).ok()?;
    assert_well_formed(&batch);
    assert!(batch.iter().map(|message| message.body).eq(bodies));
    Some(())
}

pub fn batch_bodies() -> Vec<Vec<u8>> {
    let mut body = Vec::new();
    BatchEntry { flag: 1, body: b"first", properties: PROPERTIES }.write(&mut body);
    BatchEntry { flag: 0, body: b"", properties: "" }.write(&mut body);
    vec![body]
}

pub fn message_properties(input: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(input);
    let joined =
        String::from_iter(properties::parse(&text).flat_map(|(name, value)| [name, "\u{1}", value, "\u{2}"]));
    assert!(properties::parse(&joined).eq(properties::parse(&text)));
    let entry = BatchEntry { flag: 0, body: b"body", properties: &text };
    let (batch, orders) = ENVELOPE.single(&mut BatchBuilder::default(), entry, || Timestamp(1)).ok()?;
    assert_well_formed(&batch);
    assert_eq!(orders.unique_key, properties::get(&text, properties::UNIQ_KEY));
    _ = orders.first_check_ms();
    orders.delay_level().and(orders.due(Timestamp(1))).ok().map(drop)
}

pub fn property_texts() -> Vec<Vec<u8>> {
    examples(&[
        PROPERTIES,
        "DELAY\u{1}3\u{2}TIMER_DELAY_SEC\u{1}9223372036854775807\u{2}TIMER_DELIVER_MS\u{1}-1\u{2}UNIQ_KEY\u{1}ü",
        "TRAN_MSG\u{1}true\u{2}CHECK_IMMUNITY_TIME_IN_SECONDS\u{1}18446744073709551615\u{2}own\u{1}value",
    ])
}

pub fn stored_message(input: &[u8]) -> Option<()> {
    let (message, mut written) = (StoredMessage::read(&mut &*input).ok()?, Vec::new());
    message.write(&mut written);
    assert_eq!(StoredMessage::read(&mut &written[..]), Ok(message));
    Some(())
}

pub fn stored_messages() -> Vec<Vec<u8>> {
    let example = |(host, topic): (SocketAddr, &str)| {
        let mut written = Vec::new();
        let blank = StoredMessage::read(&mut &[0; 100][..]).unwrap();
        let (body, properties) = (b"body", PROPERTIES.as_bytes());
        StoredMessage { born_host: host, store_host: host, body, topic, properties, ..blank }
            .write(&mut written);
        written
    };
    [(HOST, "orders"), ((Ipv6Addr::LOCALHOST, 80).into(), &"t".repeat(130))].map(example).into()
}

pub fn heartbeat(input: &[u8]) -> Option<()> {
    for consumer in with_body(input).json::<Heartbeat>().ok()?.consumers.unwrap_or_default() {
        _ = (consumer.is_push(), consumer.is_broadcast(), consumer.consume_from_where());
        for subscription in consumer.subscriptions() {
            _ = subscription.version();
            subscription.filter().ok().inspect(super::encoding::assert_round_trip);
        }
    }
    Some(())
}

pub fn heartbeats() -> Vec<Vec<u8>> {
    examples(&[concat!(
        r#"{"clientID":"a@1","producerDataSet":[{"groupName":"p"}],"consumerDataSet":[{"groupName":"g","#,
        r#""consumeType":1,"messageModel":"CLUSTERING","consumeFromWhere":5,"subscriptionDataSet":["#,
        r#"{"topic":"t","subString":"A || || *","subVersion":"17"},"#,
        r#"{"topic":"u","subString":"a > 1","expressionType":"SQL92","subVersion":17}]}]}"#
    )])
}

pub fn route(input: &[u8]) -> Option<()> {
    let reply = with_body(input);
    let route = Route::read(&reply).map(|it| assert_eq!(Route::read(&reply.clone().with_json(&it)), Ok(it)));
    let clusters = Clusters::read(&reply).map(|it| assert_eq!(Clusters::read(&reply.with_json(&it)), Ok(it)));
    route.or(clusters).ok()
}

pub fn routes() -> Vec<Vec<u8>> {
    examples(&[
        concat!(
            r#"{"brokerDatas":[{"brokerAddrs":{0:"127.0.0.1:1",-1:"\"{1:\\"},"brokerName":"a","cluster":"c"}],"#,
            r#""orderTopicConf":"a:2","queueDatas":[{"brokerName":"a","perm":6,"readQueueNums":3}]}"#
        ),
        r#"{"brokerAddrTable":{"a":{"brokerAddrs":{"0":"[::1]:2"}}},"clusterAddrTable":{"c":["a"]}}"#,
    ])
}

/// What follows [`ZLIB_MARK`] is compressed here, since zlib has a checksum too.
pub fn registration(input: &[u8]) -> Option<()> {
    let request = match input.strip_prefix(&[ZLIB_MARK]) {
        Some(plain) => {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::none());
            with_body(&encoder.write_all(plain).and_then(|()| encoder.finish()).unwrap())
        }
        None => with_body(input),
    };
    let request = request.with("clusterName", "c").with("brokerName", "a").with("brokerAddr", HOST);
    let mut registration = Registration::read(&request).ok()?;
    let again = Registration::read(&registration.request());
    // It is written as a map.
    registration.topics = Vec::from_iter(std::collections::BTreeMap::from_iter(registration.topics));
    assert_eq!(again, Ok(registration));
    Some(())
}

pub fn registrations() -> Vec<Vec<u8>> {
    let sized = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let (version, topic) = (sized(r#"{"counter":3,"timestamp":1}"#), sized("orders 8 4 6 SINGLE_TAG {}"));
    let json = concat!(
        r#"{"topicConfigSerializeWrapper":{"dataVersion":{"counter":3},"topicConfigTable":{"#,
        r#""orders":{"readQueueNums":8,"perm":6,"order":true},"bad":{"perm":-1},"none":null}}}"#
    );
    vec![json.into(), [vec![ZLIB_MARK], version, vec![0, 0, 0, 2], topic.clone(), topic].concat()]
}
