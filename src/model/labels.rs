//! Notes on a topic or a group.

use super::codec::encoded;
use super::limits::LABELS_BYTES_MAX;
use super::{Error, Result};

encoded! {
    /// Names and values that the broker keeps for a protocol or a tool, and does not itself act on.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Labels(Vec<(String, String)>);
}

impl Labels {
    /// The value under `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// All of them, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets one, or with no `value` removes it. After an error they are over their limit.
    pub fn set(&mut self, name: String, value: Option<String>) -> Result<()> {
        self.0.retain(|(own, _)| *own != name);
        self.0.extend(value.map(|value| (name, value)));
        self.0.sort_unstable();
        match self.0.iter().map(|label| size_of_val(label) + label.0.len() + label.1.len()).sum() {
            ..=LABELS_BYTES_MAX => Ok(()),
            bytes => Err(Error::over_limit("bytes of labels", bytes, LABELS_BYTES_MAX)),
        }
    }
}

impl serde::Serialize for Labels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
