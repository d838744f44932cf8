//! The values that operators keep in a name server, by namespace and key. They are lost when it stops.

use crate::model::{Error, Result};
use std::collections::BTreeMap;

const BYTES_MAX: usize = 16 << 20;
/// What an entry takes besides its text.
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub struct Values {
    entries: BTreeMap<(String, String), String>,
    bytes: usize,
}

impl Values {
    pub fn get(&self, namespace: &str, key: &str) -> Option<&str> {
        self.entries.get(&(namespace.into(), key.into())).map(String::as_str)
    }

    pub fn list(&self, namespace: &str) -> BTreeMap<&str, &str> {
        let from_first = self.entries.range((namespace.into(), String::new())..);
        let entries = from_first.take_while(|((own, _), _)| own == namespace);
        entries.map(|((_, key), value)| (key.as_str(), value.as_str())).collect()
    }

    pub fn put(&mut self, namespace: &str, key: &str, value: &str) -> Result<()> {
        let replaced = self.get(namespace, key).map_or(0, |old| size(namespace, key, old));
        let bytes = self.bytes - replaced + size(namespace, key, value);
        if bytes > BYTES_MAX {
            return Err(Error::over_limit("bytes of values in a name server", bytes, BYTES_MAX));
        }
        self.entries.insert((namespace.into(), key.into()), value.into());
        self.bytes = bytes;
        Ok(())
    }

    pub fn delete(&mut self, namespace: &str, key: &str) {
        let deleted = self.entries.remove(&(namespace.into(), key.into()));
        self.bytes -= deleted.map_or(0, |value| size(namespace, key, &value));
    }
}

fn size(namespace: &str, key: &str, value: &str) -> usize {
    ENTRY_BYTES + namespace.len() + key.len() + value.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaced_and_deleted_values_give_their_room_back() {
        let (mut values, half) = (Values::default(), "x".repeat(BYTES_MAX / 2));
        values.put("n", "a", &half).unwrap();
        values.put("n", "a", &half).unwrap();
        assert!(values.put("n", "b", &half).is_err());
        values.delete("n", "a");
        values.put("n", "b", &half).unwrap();
        values.put("o", "c", "").unwrap();
        assert_eq!(Vec::from_iter(values.list("n").into_keys()), ["b"]);
    }
}
