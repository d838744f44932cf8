//! A message's properties as one text, and the names that RocketMQ gives a meaning.

#![expect(missing_docs, reason = "each name is its value")]

/// Follows a name.
pub const NAME_END: u8 = 1;
/// Follows a value.
pub const VALUE_END: u8 = 2;
/// Clients read the text's length as a signed 16-bit number.
pub const BYTES_MAX: usize = i16::MAX as usize;

macro_rules! names {
    ($($name:ident)*) => { $(pub const $name: &str = stringify!($name);)* };
}

names! {
    TAGS KEYS UNIQ_KEY WAIT CLUSTER MSG_REGION TRACE_ON DELAY TIMER_DELAY_SEC TIMER_DELAY_MS TIMER_DELIVER_MS
    TIMER_OUT_MS TRAN_MSG PGROUP TRANSACTION_CHECK_TIMES RETRY_TOPIC ORIGIN_MESSAGE_ID POP_CK REPLY_TO_CLIENT
    CHECK_IMMUNITY_TIME_IN_SECONDS
}

/// The names and values in `text`. As in RocketMQ, a piece that lacks either is passed over.
#[inline]
pub fn parse(text: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    let pairs = text.split(char::from(VALUE_END)).filter_map(|pair| pair.split_once(char::from(NAME_END)));
    pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty())
}

/// The value of one property in `text`.
pub fn get<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    parse(text).filter(|(own, _)| *own == name).last().map(|(_, value)| value)
}
