//! How long messages are kept, and what holds the disk.

use super::Name;
use super::codec::encoded;
use serde::Serialize;

encoded! {
    /// When a topic's messages expire. The oldest go first, a record at a time.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
    pub struct Retention {
        /// How long a message is kept. Default: as long as the broker's `--retention`.
        pub age_ms: Option<u64>,
        /// How much the topic keeps, over all of its queues. Default: no bound of its own.
        pub bytes: Option<u64>,
        /// Whether expiry may take what a group has yet to consume, parked messages and dead letters.
        /// Default: it may not.
        pub drops_unconsumed: bool,
    }

    /// A broker's use of its disk.
    #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
    pub struct DiskUse {
        /// The data directory, as an absolute path on the broker's host.
        pub data_dir: String,
        /// What the files in it take, with the space that is set aside.
        pub used_bytes: u64,
        /// The broker's `--disk-limit`.
        pub limit_bytes: Option<u64>,
        /// What is free on the file system.
        pub free_bytes: u64,
        /// How much more can be sent before every topic is refused.
        pub room_bytes: u64,
        /// The messages that have not expired, parked ones too.
        pub held_bytes: u64,
        /// The space that has been given back since the broker started.
        pub reclaimed_bytes: u64,
        /// The topics that hold most, largest first.
        pub topics: Vec<TopicUse>,
    }

    /// What one topic holds of the disk.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct TopicUse {
        /// The topic.
        pub topic: Name,
        /// Its messages that have not expired, parked ones too.
        pub bytes: u64,
        /// The part that is parked.
        pub parked_bytes: u64,
        /// The part that is dead letters, neither redriven nor purged.
        pub dead_letter_bytes: u64,
        /// Whether sends to it are refused for lack of space.
        pub is_refused: bool,
        /// The groups that keep most of it from expiring, largest first.
        pub groups: Vec<GroupUse>,
    }

    /// What a group keeps of a topic from expiring.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct GroupUse {
        /// The group.
        pub group: Name,
        /// In each queue, all from its oldest unfinished message on.
        pub bytes: u64,
    }
}
