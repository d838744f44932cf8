//! Saying which of a cluster's brokers a value belongs to.

use crate::model::limits::NAME_BYTES_MAX;
use crate::model::{Error, ErrorCode, Result};
use serde::Serialize;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::{fmt, ops::Deref, str::FromStr};

const BROKER_NAMES_MAX: usize = 16_384;

/// Each is kept for the life of the process, so that a receipt can carry one and still be `Copy`.
static BROKER_NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

/// The name under which a broker registers with name servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct BrokerName(&'static str);

/// A value that means something only on one broker, such as a ticket or an offset. Shown as `value@broker`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct OnBroker<T> {
    /// `None` if it came through a client that was given an address, and so knows no names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<BrokerName>,
    /// The value, which this derefs to.
    #[serde(flatten)]
    pub value: T,
}

impl BrokerName {
    /// The name as text.
    pub fn as_str(self) -> &'static str {
        self.0
    }

    /// Several names, with commas between.
    pub fn join(names: impl IntoIterator<Item = Self>) -> String {
        Vec::from_iter(names.into_iter().map(Self::as_str)).join(",")
    }
}

impl FromStr for BrokerName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_separator = |char: char| char == ',' || char.is_control();
        if text.is_empty() || text.len() > NAME_BYTES_MAX || text.contains(is_separator) {
            return Err(Error::new(ErrorCode::Invalid, format!("{text:?} is not a broker's name")));
        }
        let mut names = BROKER_NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = names.get(text) {
            return Ok(Self(known));
        }
        if names.len() == BROKER_NAMES_MAX {
            return Err(Error::over_limit("names of brokers", BROKER_NAMES_MAX + 1, BROKER_NAMES_MAX));
        }
        let name: &'static str = Box::leak(text.into());
        names.insert(name);
        Ok(Self(name))
    }
}

impl fmt::Display for BrokerName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.0)
    }
}

impl<T> OnBroker<T> {
    /// What `change` makes of the value, on the same broker.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> OnBroker<U> {
        OnBroker { broker: self.broker, value: change(self.value) }
    }
}

impl<T> From<T> for OnBroker<T> {
    fn from(value: T) -> Self {
        Self { broker: None, value }
    }
}

impl<T> Deref for OnBroker<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: fmt::Display> fmt::Display for OnBroker<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.value)?;
        self.broker.map_or(Ok(()), |broker| write!(f, "@{broker}"))
    }
}

impl<T: FromStr<Err = Error>> FromStr for OnBroker<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((value, broker)) = text.trim().split_once('@') else { return text.parse().map(T::into) };
        Ok(Self { value: value.parse()?, broker: Some(broker.parse()?) })
    }
}
