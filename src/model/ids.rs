//! Ids, times and places in a queue.

use super::codec::encoded;
use super::{Error, ErrorCode};
use serde::Serialize;
use std::{fmt, str::FromStr, time::SystemTime};

encoded! {
    /// Minted when a topic is created and never reused, so a topic made again is a different topic.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
    pub struct TopicId(pub u32);

    /// Minted when a group is created and never reused.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct GroupId(pub u32);

    /// A random number, not 0, that a consumer picks to be known by in its group.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct MemberId(pub u64);

    /// One queue of one topic.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct QueueId {
        /// The topic.
        pub topic: TopicId,
        /// The queue's number in its topic, from 0.
        pub index: u32,
    }

    /// Chosen by the producer, and the same wherever the message goes. Shown as 32 hexadecimal digits.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct MessageId(pub u128);

    /// Milliseconds since the Unix epoch.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    pub struct Timestamp(pub u64);

    /// A batch's place in a producer's stream of sends to one queue, by which a resend is stored once.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Sequence {
        /// A random number that names the stream, or 0 for a send outside any stream.
        pub stream: u64,
        /// How many messages the stream sent before this batch.
        pub first: u64,
        /// How many of those still await their reply, and so may be sent again.
        pub unanswered: u32,
    }

    /// Where reading starts, in each queue of a topic.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum Start {
        /// At the oldest message.
        #[default]
        Beginning = 0,
        /// After the newest message.
        End = 1,
        /// At this offset, or at the end of a shorter queue.
        Offset(offset: u64) = 2,
        /// At the first message stored at or after this time.
        Time(time: Timestamp) = 3,
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032X}", self.0)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let id = u128::from_str_radix(text.trim(), 16).ok().filter(|_| text.trim().len() == 32);
        let invalid =
            || Error::new(ErrorCode::Invalid, format!("{text:?} is not a message id: 32 hexadecimal digits"));
        id.map(Self).ok_or_else(invalid)
    }
}

impl Timestamp {
    /// The time `milliseconds` later.
    #[must_use]
    pub fn after(self, milliseconds: u64) -> Self {
        Self(self.0.saturating_add(milliseconds))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
    }
}

/// The queue that a key picks: the CRC-32 (IEEE, as in zlib) of its UTF-8 bytes, modulo the queue count.
///
/// # Panics
/// If `queues` is 0, which no topic has.
pub fn queue_for_key(key: &str, queues: u32) -> u32 {
    crc32fast::hash(key.as_bytes()) % queues
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_hash_is_the_documented_one() {
        // 0xCBF43926 is the standard check value of CRC-32.
        assert_eq!(queue_for_key("123456789", u32::MAX), 0xCBF4_3926);
        assert_eq!(queue_for_key("123456789", 8), 6);
    }
}
