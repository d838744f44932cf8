//! A send's header, in either of its two spellings.

use crate::model::Result;
use crate::wire::remoting::{BatchEntry, Command, codes::request};
use std::{fmt::Display, str::FromStr};

/// Each of its fields has a short name and a long one.
#[derive(Clone, Copy)]
pub struct Header<'a>(pub &'a Command);

pub type Field = [&'static str; 2];
pub const PRODUCER_GROUP: Field = ["a", "producerGroup"];
pub const TOPIC: Field = ["b", "topic"];
pub const DEFAULT_TOPIC: Field = ["c", "defaultTopic"];
pub const DEFAULT_QUEUES: Field = ["d", "defaultTopicQueueNums"];
pub const QUEUE: Field = ["e", "queueId"];
pub const SYS_FLAG: Field = ["f", "sysFlag"];
pub const BORN_AT: Field = ["g", "bornTimestamp"];
pub const FLAG: Field = ["h", "flag"];
pub const PROPERTIES: Field = ["i", "properties"];
pub const RECONSUME_TIMES: Field = ["j", "reconsumeTimes"];
pub const RECONSUME_TIMES_MAX: Field = ["l", "maxReconsumeTimes"];
pub const IS_BATCH: Field = ["m", "batch"];

impl<'a> Header<'a> {
    #[inline]
    pub fn name(self, field: Field) -> &'static str {
        field[usize::from(matches!(self.0.code, request::SEND_MESSAGE | request::SEND_REPLY_MESSAGE))]
    }

    #[inline]
    pub fn text(self, field: Field) -> &'a str {
        self.0.text(self.name(field)).unwrap_or_default()
    }

    #[inline]
    pub fn optional<T: FromStr<Err: Display>>(self, field: Field) -> Result<Option<T>> {
        self.0.optional(self.name(field))
    }

    /// A number that counts as absent if it is negative.
    #[inline]
    pub fn count(self, field: Field) -> Result<Option<u32>> {
        Ok(self.optional::<i64>(field)?.and_then(|number| number.try_into().ok()))
    }

    #[inline]
    pub fn is_batch(self) -> bool {
        // The C++ client sends a batch under the code of a single message, and writes its truths as numbers.
        self.0.code == request::SEND_BATCH_MESSAGE || matches!(self.text(IS_BATCH), "true" | "1")
    }

    #[inline]
    pub fn entry(self) -> Result<BatchEntry<'a>> {
        let flag = self.optional::<i64>(FLAG)?.unwrap_or_default() as u32;
        Ok(BatchEntry { flag, body: &self.0.body, properties: self.text(PROPERTIES) })
    }
}
