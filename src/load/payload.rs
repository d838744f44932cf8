//! The messages that a run sends, and the stamps by which a flow knows them again.

use crate::model::{Batch, BatchBuilder, Message, MessageId, Timestamp};
use std::time::SystemTime;

/// Enough random bytes that compression finds little, and few enough to stay in the CPU's cache.
const BODIES_BYTES: u64 = 128 << 10;

const RUN_BITS: u32 = 24;
const NUMBER_BITS: u32 = 44;
const TIME_BITS: u32 = 44;
const _: () = assert!(RUN_BITS + u16::BITS + NUMBER_BITS + TIME_BITS == u128::BITS);

/// A message's origin. It travels as the message id, so it works for bodies of any size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Tells this run's messages from those of other runs.
    pub run: u32,
    /// The connection that sent it.
    pub producer: u16,
    /// How many messages that connection sent to this queue before it.
    pub number: u64,
    /// The low bits of when it was meant to be sent, or for a delayed message when it was.
    pub sent_at: u64,
}

const fn low(value: u128, bits: u32) -> u128 {
    value & ((1 << bits) - 1)
}

impl Stamp {
    #[inline]
    pub fn id(self) -> MessageId {
        let origin = u128::from(self.run) << u16::BITS | u128::from(self.producer);
        // The number comes last, so that a batch's ids count up as the client's do.
        let batch = origin << TIME_BITS | low(self.sent_at.into(), TIME_BITS);
        MessageId(batch << NUMBER_BITS | low(self.number.into(), NUMBER_BITS))
    }

    #[inline]
    pub fn read(MessageId(id): MessageId) -> Self {
        let origin = id >> (TIME_BITS + NUMBER_BITS);
        Self {
            run: (origin >> u16::BITS) as u32,
            producer: origin as u16,
            number: low(id, NUMBER_BITS) as u64,
            sent_at: low(id >> NUMBER_BITS, TIME_BITS) as u64,
        }
    }

    /// The nanoseconds from `sent_at` to `now`. The time wraps every 4.9 hours, which no latency reaches.
    #[inline]
    pub fn age(self, now: u64) -> u64 {
        low(now.wrapping_sub(self.sent_at).into(), TIME_BITS) as u64
    }
}

/// A run's random bodies. A message's number picks its body, so a consumer can check every byte.
#[derive(Debug)]
pub struct Payload {
    pub run: u32,
    /// A power of two of them.
    messages: Vec<Message>,
    pub born_at: Timestamp,
}

impl Payload {
    pub fn new(size: u64) -> Self {
        let message = |_| {
            let mut body = vec![0; size as usize];
            fastrand::fill(&mut body);
            Message::new(body)
        };
        Self {
            run: fastrand::u32(1..1 << RUN_BITS),
            messages: (0..(BODIES_BYTES / size.max(64)).next_power_of_two()).map(message).collect(),
            born_at: SystemTime::now().into(),
        }
    }

    #[inline]
    pub fn message(&self, number: u64) -> &Message {
        &self.messages[number as usize & (self.messages.len() - 1)]
    }

    /// `count` messages that are numbered on from `first`.
    pub fn batch(&self, builder: &mut BatchBuilder, first: Stamp, count: u32) -> Batch {
        for number in first.number..first.number + u64::from(count) {
            let id = Stamp { number, ..first }.id();
            builder.push(self.message(number), id, self.born_at).expect("the settings were checked");
        }
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_survives_as_an_id_and_its_age_survives_the_wrap() {
        let stamp = Stamp { run: 0xFF_FFFE, producer: 65_534, number: (1 << 44) - 2, sent_at: (1 << 44) - 5 };
        assert_eq!(Stamp::read(stamp.id()), stamp);
        let late = Stamp { sent_at: (3 << 44) - 5, ..stamp };
        assert_eq!(Stamp::read(late.id()).age((3 << 44) + 7), 12);
    }

    #[test]
    fn neighbours_have_different_bodies_of_the_size_asked() {
        let payload = Payload::new(100);
        assert_eq!(payload.message(7).body.len(), 100);
        assert_ne!(payload.message(7), payload.message(8));
        assert_eq!(Payload::new(4 << 20).message(7).body.len(), 4 << 20);
    }
}
