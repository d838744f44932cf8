//! Names of topics and groups.

use super::codec::{Decode, Encode, Malformed, Reader, Sink};
use super::limits::NAME_BYTES_MAX;
use super::{Error, ErrorCode, Result};
use smol_str::SmolStr;
use std::{borrow::Borrow, fmt, str::FromStr};

/// The name of a topic or a group: ASCII letters, digits, `_`, `-`, `%` and `|`, as in RocketMQ.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Name(SmolStr);

impl Name {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > NAME_BYTES_MAX {
            return Err(Error::over_limit("bytes in a name", text.len(), NAME_BYTES_MAX));
        }
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'%' | b'|');
        if text.is_empty() || !text.bytes().all(allowed) {
            let message = format!("{text:?} is not a valid name: use ASCII letters, digits, _, -, % and |");
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        Ok(Self(text.into()))
    }
}

// Hashes as `str` does, which `Borrow<str>` requires.
impl std::hash::Hash for Name {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Encode for Name {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        self.as_str().encode(out);
    }
}

impl Decode for Name {
    #[inline]
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        Ok(input.text()?.parse()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rocketmq_names_parse() {
        assert!("%RETRY%ns%billing-2_a|b".parse::<Name>().is_ok());
        for bad in ["", "../log", "a.b", "a b", "größe"] {
            assert_eq!(bad.parse::<Name>().unwrap_err().code(), ErrorCode::Invalid, "{bad}");
        }
        assert_eq!("x".repeat(256).parse::<Name>().unwrap_err().code(), ErrorCode::LimitExceeded);
    }
}
