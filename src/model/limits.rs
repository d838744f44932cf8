//! Every stated limit, in one place. Each is checked where its input enters.

/// The longest topic name, as in RocketMQ.
pub const TOPIC_NAME_BYTES_MAX: usize = 127;
/// The longest name of any kind, and so of a group.
pub const NAME_BYTES_MAX: usize = 255;
/// The largest message body, as in RocketMQ.
pub const BODY_BYTES_MAX: usize = 4 << 20;
/// The most that one message's tag, keys and properties take when encoded.
pub const ATTRIBUTE_BYTES_MAX: usize = 64_000;
/// The largest encoded batch in one send.
pub const BATCH_BYTES_MAX: usize = 8 << 20;
/// The largest request frame.
pub const REQUEST_BYTES_MAX: usize = BATCH_BYTES_MAX + 4096;
/// The largest reply frame.
pub const REPLY_BYTES_MAX: usize = 64 << 20;
/// The most that one fetch returns, unless its first message alone is larger.
pub const FETCH_BYTES_MAX: u32 = 4 << 20;
/// The longest that the broker holds a fetch, in milliseconds.
pub const FETCH_WAIT_MS_MAX: u32 = 60_000;
/// The most fetches that one connection may have unanswered.
pub const CONNECTION_FETCHES_MAX: usize = 65_536;
/// The most sends that one producer stream may have unanswered.
pub const STREAM_SENDS_MAX: usize = 4096;
/// The most queues in one topic.
pub const TOPIC_QUEUES_MAX: u32 = 4096;
/// The most topics in one broker.
pub const TOPICS_MAX: usize = 200_000;
/// The most groups in one broker.
pub const GROUPS_MAX: usize = 100_000;

const _: () = assert!(BODY_BYTES_MAX + 2 * ATTRIBUTE_BYTES_MAX < BATCH_BYTES_MAX);
const _: () = assert!(ATTRIBUTE_BYTES_MAX <= u16::MAX as usize);
const _: () = assert!(TOPICS_MAX * (TOPIC_NAME_BYTES_MAX + 16) < REPLY_BYTES_MAX);
const _: () = assert!(GROUPS_MAX * (NAME_BYTES_MAX + 8) < REPLY_BYTES_MAX);
