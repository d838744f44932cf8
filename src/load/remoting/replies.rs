//! Replies to sends and pulls, read with as little work as still checks them.

use super::{STAMP, refusal};
use crate::model::codec::Malformed;
use crate::model::{BatchBuilder, Fetched, MessageId, Result, StoredBatch, Timestamp};
use crate::wire::Reply;
use crate::wire::remoting::{Command, StoredMessage, codes::reply, properties};
use bytes::Bytes;

/// The frame's length, and the header's type and length.
const PREFIX_BYTES: usize = 8;

/// The `opaque` of a reply that plainly reports success, as both brokers write one. Any other needs [`split`].
#[inline]
pub fn plain_success(frame: &[u8]) -> Option<u32> {
    const OPAQUE: &[u8] = br#","opaque":"#;
    let header = frame.get(PREFIX_BYTES..)?.strip_prefix(br#"{"code":0,"#)?;
    // Quotes inside a string are escaped, so this can only be a key. It comes near the end.
    let value = &header[header.windows(OPAQUE.len()).rposition(|text| text == OPAQUE)? + OPAQUE.len()..];
    let digits = &value[..value.iter().position(|byte| !byte.is_ascii_digit())?];
    str::from_utf8(digits).ok()?.parse().ok()
}

/// A whole frame's header, and its body in place.
pub fn split(frame: &[u8]) -> Result<(Command, &[u8])> {
    let prefix = u64::from_be_bytes(*frame.first_chunk().ok_or(Malformed::Truncated)?);
    let header_bytes = prefix as usize & 0xFF_FFFF;
    let (head, body) = frame.split_at_checked(PREFIX_BYTES + header_bytes).ok_or(Malformed::Truncated)?;
    Ok((Command::read(&Bytes::copy_from_slice(head))?, body))
}

/// The reply to a pull. Unless they are stamped, its messages only count, so their bodies are not copied.
pub fn pulled(
    header: &Command,
    mut body: &[u8],
    is_stamped: bool,
    builder: &mut BatchBuilder,
) -> Result<Reply> {
    use reply::{PULL_NOT_FOUND, PULL_OFFSET_MOVED, PULL_RETRY_IMMEDIATELY, SUCCESS};
    if !matches!(header.code, SUCCESS | PULL_NOT_FOUND | PULL_RETRY_IMMEDIATELY | PULL_OFFSET_MOVED) {
        return Ok(Reply::Error(refusal(header)));
    }
    let mut first = None;
    while header.code == SUCCESS && !body.is_empty() {
        let message = StoredMessage::read(&mut body)?;
        first.get_or_insert((message.offset, message.position, Timestamp(message.stored_at)));
        let (id, body) = if is_stamped { (stamp(&message), message.body) } else { (None, &[][..]) };
        builder.push_parts(Timestamp(message.born_at), body, |_| id.unwrap_or(MessageId(0)))?;
    }
    let batch = |(first_offset, position, stored_at)| StoredBatch {
        first_offset,
        position,
        stored_at,
        messages: builder.finish(),
    };
    let (next_offset, end_offset) = (header.get("nextBeginOffset")?, header.get("maxOffset")?);
    Ok(Reply::Fetched(Fetched {
        next_offset,
        start_offset: header.optional("minOffset")?.unwrap_or(0),
        end_offset,
        queues: 0,
        batches: first.map(batch).into_iter().collect(),
    }))
}

#[inline]
fn stamp(message: &StoredMessage) -> Option<MessageId> {
    let (_, digits) =
        properties::parse(str::from_utf8(message.properties).ok()?).find(|(name, _)| *name == STAMP)?;
    const_hex::decode_to_array(digits).ok().map(u128::from_be_bytes).map(MessageId)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_success_is_taken_unparsed() {
        let opaque = |header: &str| plain_success(&[&[0; PREFIX_BYTES], header.as_bytes()].concat());
        assert_eq!(
            opaque(r#"{"code":0,"extFields":{"queueId":"1"},"flag":1,"opaque":17,"version":515}"#),
            Some(17)
        );
        assert_eq!(opaque(r#"{"code":0,"flag":1,"opaque":3,"remark":"x,\"opaque\":4,"}"#), Some(3));
        for other in [
            r#"{"code":2,"flag":1,"opaque":17}"#,
            r#"{"code":10,"flag":1,"opaque":17}"#,
            r#"{"flag":1,"opaque":17,"code":0}"#,
            r#"{"code":0,"flag":1,"opaque":-1}"#,
            r#"{"code":0,"flag":1,"opaque":17"#,
        ] {
            assert_eq!(opaque(other), None, "{other}");
        }
    }
}
