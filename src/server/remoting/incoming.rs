//! A RocketMQ producer's messages, as the broker stores any.

use crate::model::{Attribute, Batch, BatchBuilder, Error, ErrorCode, MessageId, Result, Timestamp};
use crate::wire::remoting::properties::{self, *};
use crate::wire::remoting::{BatchEntry, flags};
use std::net::SocketAddr;

/// Small sends are made one after another in buffers of this size, which costs less than one for each.
const BUFFER_BYTES: usize = 256 << 10;

/// What a send's header says of all of its messages.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub born_at: Timestamp,
    pub sender: SocketAddr,
    pub sys_flag: u32,
    pub property_bytes_max: usize,
}

/// The properties that say what to do with a message.
#[derive(Default)]
pub struct Orders<'a> {
    pub unique_key: Option<&'a str>,
    pub level: Option<&'a str>,
    pub after_seconds: Option<&'a str>,
    pub after_ms: Option<&'a str>,
    pub at_ms: Option<&'a str>,
    /// Whether it has been a timer, and is being sent again by its consumer.
    pub was_timed: bool,
    pub is_transactional: bool,
    pub producers: Option<&'a str>,
    pub first_check_seconds: Option<&'a str>,
    pub retry_topic: Option<&'a str>,
    pub reply_to: Option<&'a str>,
}

impl Orders<'_> {
    pub fn is_timer(&self) -> bool {
        !self.was_timed && self.after_seconds.or(self.after_ms).or(self.at_ms).is_some()
    }
}

/// The id that a `UNIQ_KEY` stands for, and whether the key can be made again from it.
#[inline]
pub fn id_of(unique_key: &str) -> (MessageId, bool) {
    let is_upper_case = !unique_key.bytes().any(|digit| digit.is_ascii_lowercase());
    match const_hex::decode_to_array(unique_key) {
        Ok(bytes) if is_upper_case => (MessageId(u128::from_be_bytes(bytes)), true),
        _ => (MessageId(xxhash_rust::xxh3::xxh3_128(unique_key.as_bytes())), false),
    }
}

impl Envelope {
    /// A send of one message, made in the empty `builder`.
    #[inline]
    pub fn single<'a>(
        self,
        builder: &mut BatchBuilder,
        entry: BatchEntry<'a>,
        now: impl Fn() -> Timestamp,
    ) -> Result<(Batch, Orders<'a>)> {
        builder.reserve_in(entry.body.len() + 2 * entry.properties.len() + 128, BUFFER_BYTES);
        let orders = self.add(entry, now, builder)?;
        Ok((builder.finish(), orders))
    }

    /// The messages in the body of a batch send, made in the empty `builder`.
    pub fn batch(
        self,
        builder: &mut BatchBuilder,
        mut body: &[u8],
        now: impl Fn() -> Timestamp,
    ) -> Result<Batch> {
        builder.reserve_in(body.len() + body.len() / 8, BUFFER_BYTES);
        let mut add_all = || {
            while !body.is_empty() {
                let orders = self.add(BatchEntry::read(&mut body)?, &now, builder)?;
                if orders.is_timer()
                    || orders.is_transactional
                    || orders.level.is_some_and(|level| level != "0")
                {
                    return Err(Error::new(
                        ErrorCode::Invalid,
                        "a delayed or transactional message cannot be in a batch",
                    ));
                }
            }
            Ok(())
        };
        add_all().and(Ok(builder.finish()))
    }

    #[inline]
    fn add<'a>(
        self,
        entry: BatchEntry<'a>,
        now: impl Fn() -> Timestamp,
        batch: &mut BatchBuilder,
    ) -> Result<Orders<'a>> {
        if entry.properties.len() > self.property_bytes_max {
            return Err(Error::over_limit(
                "bytes of properties",
                entry.properties.len(),
                self.property_bytes_max,
            ));
        }
        let mut orders = Orders::default();
        batch.push_parts(self.born_at, entry.body, |add| {
            for (name, value) in properties::parse(entry.properties) {
                match name {
                    UNIQ_KEY => orders.unique_key = Some(value),
                    TAGS => add(Attribute::Tag(value)),
                    KEYS => value
                        .split(' ')
                        .filter(|key| !key.is_empty())
                        .for_each(|key| add(Attribute::Key(key))),
                    // Every message is waited for, and the rest are put on again when it is handed out.
                    WAIT | CLUSTER | MSG_REGION | TRACE_ON | POP_CK => {}
                    _ => {
                        orders.note(name, value);
                        add(Attribute::Property(name, value));
                    }
                }
            }
            if orders.is_timer() {
                add(Attribute::Property(TIMER_OUT_MS, &orders.due(now()).unwrap_or_default().0.to_string()));
            }
            add(Attribute::Sender(self.sender));
            flags::compression(self.sys_flag).into_iter().for_each(|it| add(Attribute::Compression(it)));
            (entry.flag != 0).then(|| add(Attribute::Flag(entry.flag)));
            let Some(key) = orders.unique_key else { return new_id() };
            let (id, is_reversible) = id_of(key);
            (!is_reversible).then(|| add(Attribute::Property(UNIQ_KEY, key)));
            id
        })?;
        Ok(orders)
    }
}

impl<'a> Orders<'a> {
    fn note(&mut self, name: &str, value: &'a str) {
        match name {
            DELAY => self.level = Some(value),
            TIMER_DELAY_SEC => self.after_seconds = Some(value),
            TIMER_DELAY_MS => self.after_ms = Some(value),
            TIMER_DELIVER_MS => self.at_ms = Some(value),
            TIMER_OUT_MS => self.was_timed = true,
            TRAN_MSG => self.is_transactional = value.eq_ignore_ascii_case("true"),
            PGROUP => self.producers = Some(value),
            CHECK_IMMUNITY_TIME_IN_SECONDS => self.first_check_seconds = Some(value),
            RETRY_TOPIC => self.retry_topic = Some(value),
            REPLY_TO_CLIENT => self.reply_to = Some(value),
            _ => {}
        }
    }

    /// The delay level, from 1, if there is one.
    pub fn delay_level(&self) -> Result<Option<u32>> {
        Ok(number(DELAY, self.level)?
            .filter(|level| *level > 0)
            .map(|level| level.try_into().unwrap_or(u32::MAX)))
    }

    /// How long a timer waits, if it says that and not until when.
    pub fn wait_ms(&self) -> Result<Option<u64>> {
        let seconds = number(TIMER_DELAY_SEC, self.after_seconds)?;
        Ok(seconds.map(|seconds| seconds.saturating_mul(1000)).or(number(TIMER_DELAY_MS, self.after_ms)?))
    }

    /// How long a transaction is not to be asked about, if it says. As in RocketMQ, nonsense says nothing.
    pub fn first_check_ms(&self) -> Option<u64> {
        Some(self.first_check_seconds?.parse::<u64>().ok()?.saturating_mul(1000))
    }

    /// When a timer is due.
    pub fn due(&self, now: Timestamp) -> Result<Timestamp> {
        let at = number(TIMER_DELIVER_MS, self.at_ms)?.map_or(now, Timestamp);
        Ok(self.wait_ms()?.map_or(at, |wait_ms| now.after(wait_ms)))
    }
}

/// With a negative number as 0.
fn number(name: &str, text: Option<&str>) -> Result<Option<u64>> {
    let invalid = |text| {
        Error::new(
            ErrorCode::Invalid,
            format!("the property {name} is {text:?}, which is not a whole number"),
        )
    };
    text.map(|text| text.parse::<i64>().map(|number| number.max(0) as u64).map_err(|_| invalid(text)))
        .transpose()
}

/// Ids count up from a random one, so that a batch's share their entries in the key index.
fn new_id() -> MessageId {
    use std::hash::{BuildHasher, RandomState};
    thread_local!(static LAST: std::cell::Cell<u128> = (u128::from(RandomState::new().hash_one(0)) << 64).into());
    MessageId(LAST.with(|last| last.replace(last.get() + 1)))
}
