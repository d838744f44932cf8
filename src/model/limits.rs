//! Every stated limit, in one place. Each is checked where its input enters.

/// The longest topic name, as in RocketMQ.
pub const TOPIC_NAME_BYTES_MAX: usize = 127;
/// The longest group name. It leaves room for the prefix of the group's retry topic.
pub const GROUP_NAME_BYTES_MAX: usize = 248;
/// The longest name of any kind.
pub const NAME_BYTES_MAX: usize = 255;
/// The largest message body, as in RocketMQ.
pub const BODY_BYTES_MAX: usize = 4 << 20;
/// The most that one message's tag, keys and properties take when encoded.
pub const ATTRIBUTE_BYTES_MAX: usize = 64_000;
/// The most that a message's properties take in a send over Remoting.
pub const REMOTING_PROPERTY_BYTES_MAX: usize = 32_000;
/// The most messages in a batch over Remoting. Each one's id is in the reply's header, which must fit a frame.
pub const REMOTING_BATCH_MESSAGES_MAX: usize = 200_000;
/// The longest id of a RocketMQ client. Real ones are an address and a few names.
pub const CLIENT_ID_BYTES_MAX: usize = 1024;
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
/// What a connection takes of its own. Connections get a quarter of the broker's memory.
pub const CONNECTION_BYTES: usize = 8 << 10;
/// The most that one Remoting connection's sends take while they wait for the disk.
pub const CONNECTION_HELD_BYTES_MAX: usize = 16 << 20;
/// The most sends that one producer stream may have unanswered.
pub const STREAM_SENDS_MAX: usize = 4096;
/// The most queues in one topic.
pub const TOPIC_QUEUES_MAX: u32 = 4096;
/// The most topics in one broker.
pub const TOPICS_MAX: usize = 200_000;
/// The most groups in one broker.
pub const GROUPS_MAX: usize = 100_000;
/// The most topics that one group reads.
pub const GROUP_TOPICS_MAX: usize = TOPIC_QUEUES_MAX as usize / 2;
/// The most members that one group has on one topic.
pub const GROUP_MEMBERS_MAX: usize = 4096;
/// The most groups and topics that one connection is a member of.
pub const CONNECTION_MEMBERS_MAX: usize = 4096;
/// The most of a member's label that is kept.
pub const LABEL_BYTES_MAX: usize = 255;
/// The most that the labels of one topic or group take in memory.
pub const LABELS_BYTES_MAX: usize = 64 << 10;
/// The longest tag expression or SQL condition.
pub const FILTER_BYTES_MAX: usize = 16 << 10;
/// The deepest that an SQL condition nests.
pub const FILTER_DEPTH_MAX: usize = 64;
/// The most of a failure's text that is kept.
pub const ERROR_BYTES_MAX: usize = 1024;
/// What the broker may add to a message's attributes: its [`Origin`](super::Origin).
pub const ORIGIN_BYTES_MAX: usize = 2 * NAME_BYTES_MAX + ERROR_BYTES_MAX + 80;
/// The furthest ahead that a timer, a delay level or a retry is due: a leap year.
pub const WAIT_MS_MAX: u64 = 366 * 24 * 3600 * 1000;
/// The most messages in one transaction.
pub const TRANSACTION_MESSAGES_MAX: usize = 1024;
/// The most delay levels, and the most waits in a group's retry schedule.
pub const WAITS_MAX: usize = 64;
/// The longest that one lease or extension lasts: 12 hours.
pub const LEASE_MS_MAX: u32 = 12 * 3600 * 1000;
/// With this many leases and gaps between finished messages, a queue leases nothing newer to a group.
pub const QUEUE_RANGES_MAX: usize = 65_536;
/// The most spans that one request settles.
pub const SETTLE_SPANS_MAX: usize = 65_536;
/// The most messages or transactions that one lookup, check or listing returns.
pub const LISTING_MAX: u32 = 1024;

const _: () = assert!(BODY_BYTES_MAX + 2 * ATTRIBUTE_BYTES_MAX < BATCH_BYTES_MAX);
const _: () = assert!(ATTRIBUTE_BYTES_MAX <= u16::MAX as usize);
const _: () = assert!(TOPICS_MAX * (TOPIC_NAME_BYTES_MAX + 16) < REPLY_BYTES_MAX);
const _: () = assert!(GROUPS_MAX * (NAME_BYTES_MAX + 8) < REPLY_BYTES_MAX);
