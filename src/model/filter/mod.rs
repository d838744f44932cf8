//! Filters: which messages a consumer wants.

mod sql;
#[cfg(test)]
mod tests;

use super::codec::{Decode, Encode, Malformed, Reader, Sink};
use super::limits::FILTER_BYTES_MAX;
use super::{Error, ErrorCode, MessageView, Result};
use std::{fmt, sync::Arc};

/// Selects messages by tag or by their properties. The default selects all. Clones are cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(Option<Arc<Selector>>);

#[derive(Debug)]
enum Selector {
    /// Sorted, with the union of their bits.
    Tags(Vec<String>, u64),
    Sql(String, sql::Condition),
}

impl Filter {
    /// Selects messages with any of the tags in an expression such as `paid || shipped`. `*` selects all.
    pub fn tags(expression: &str) -> Result<Self> {
        check_length(expression)?;
        if matches!(expression.trim(), "" | "*") {
            return Ok(Self::default());
        }
        let (mut tags, mut position) = (Vec::new(), 1);
        for part in expression.split("||") {
            if matches!(part.trim(), "" | "*") {
                let message =
                    format!("the tag expression needs a tag at position {position}, as in `A || B`");
                return Err(Error::new(ErrorCode::Invalid, message));
            }
            tags.push(part.trim().to_owned());
            position += part.chars().count() + 2;
        }
        tags.sort_unstable();
        tags.dedup();
        // In this order it may need one more space, and what is stored must read back.
        check_length(&expression_of(&tags))?;
        let bits = tags.iter().fold(0, |bits, tag| bits | tag_bit(tag));
        Ok(Self(Some(Arc::new(Selector::Tags(tags, bits)))))
    }

    /// Selects messages whose properties make an SQL92 condition true, such as `region = 'eu' AND total > 100`.
    pub fn sql(condition: &str) -> Result<Self> {
        check_length(condition)?;
        Ok(Self(Some(Arc::new(Selector::Sql(condition.trim().into(), sql::Condition::parse(condition)?)))))
    }

    /// Whether it selects every message.
    #[inline]
    pub fn is_all(&self) -> bool {
        self.0.is_none()
    }

    /// Whether it selects `message`.
    #[inline]
    pub fn selects(&self, message: &MessageView) -> bool {
        match self.0.as_deref() {
            None => true,
            Some(Selector::Tags(tags, _)) => {
                message.tag().is_some_and(|tag| tags.binary_search_by(|it| it.as_str().cmp(tag)).is_ok())
            }
            Some(Selector::Sql(_, condition)) => condition.selects(message),
        }
    }

    /// Whether it may select any of some messages, given the [`tag_bit`] of each of their tags.
    #[inline]
    pub fn may_select(&self, tag_bits: u64) -> bool {
        !matches!(self.0.as_deref(), Some(Selector::Tags(_, bits)) if bits & tag_bits == 0)
    }

    /// Whether it is known to select all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        match (self.0.as_deref(), other.0.as_deref()) {
            (Some(Selector::Tags(own, _)), Some(Selector::Tags(theirs, _))) => {
                theirs.iter().all(|tag| own.binary_search(tag).is_ok())
            }
            _ => self.is_all() || self == other,
        }
    }
}

/// One of 64 bits, which stands for a tag in an index entry.
pub fn tag_bit(tag: &str) -> u64 {
    1 << (crc32fast::hash(tag.as_bytes()) % u64::BITS)
}

/// The shortest expression for `tags`. A space keeps a tag's last `|` out of the separator.
fn expression_of(tags: &[String]) -> String {
    let mut text = String::new();
    for tag in tags {
        if !text.is_empty() {
            text.push_str(if text.ends_with('|') { " ||" } else { "||" });
        }
        text.push_str(tag);
    }
    text
}

fn check_length(text: &str) -> Result<()> {
    if text.len() > FILTER_BYTES_MAX {
        return Err(Error::over_limit("bytes in a filter", text.len(), FILTER_BYTES_MAX));
    }
    Ok(())
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tags(own, _), Self::Tags(theirs, _)) => own == theirs,
            (Self::Sql(own, _), Self::Sql(theirs, _)) => own == theirs,
            _ => false,
        }
    }
}

impl Eq for Selector {}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.as_deref() {
            None => f.pad("*"),
            Some(Selector::Tags(tags, _)) => f.pad(&tags.join(" || ")),
            Some(Selector::Sql(text, _)) => f.pad(text),
        }
    }
}

impl serde::Serialize for Filter {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Encode for Filter {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        match self.0.as_deref() {
            None => 0u8.encode(out),
            Some(Selector::Tags(tags, _)) => (1u8, expression_of(tags)).encode(out),
            Some(Selector::Sql(text, _)) => (2u8, text.clone()).encode(out),
        }
    }
}

impl Decode for Filter {
    #[inline]
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        match input.read()? {
            0u8 => Ok(Self::default()),
            1 => Ok(Self::tags(input.text()?)?),
            2 => Ok(Self::sql(input.text()?)?),
            tag => Err(Malformed::UnknownTag { of: "Filter", tag }),
        }
    }
}
