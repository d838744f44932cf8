//! The keys and values of a properties file, as people write them.

use anyhow::{Context, Result, anyhow, ensure};
use java_properties::{LineContent, PropertiesIter};
use std::collections::HashSet;
use std::{fmt, str::FromStr};

/// One `key=value`.
#[derive(Clone, Debug)]
pub struct Entry {
    key: String,
    pub value: String,
    line: usize,
}

/// The entries that nothing has taken yet, in the file's order.
pub struct Entries(Vec<Entry>);

impl Entry {
    /// The value as `read` finds it, or an error that names the entry.
    pub fn read<T, E: fmt::Display>(&self, read: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        read(&self.value).map_err(|cause| anyhow!("{self}: {cause}"))
    }

    pub fn parse<T: FromStr<Err: fmt::Display>>(&self) -> Result<T> {
        self.read(str::parse)
    }

    /// `what` says what it counts.
    pub fn number<T: FromStr>(&self, what: &str) -> Result<T> {
        self.read(|value| value.parse().map_err(|_| format!("it must be {what}, as a whole number")))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={} on line {}", self.key, self.value.escape_debug(), self.line)
    }
}

impl Entries {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.contains('\0'), "it is not text; save it as UTF-8");
        // The last line break makes the library see a final line that ends in a backslash.
        let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
        let (lines, mut entries) = (Vec::from_iter(text.lines()), Vec::new());
        let is_comment =
            |line: usize| lines.get(line - 1).is_some_and(|line| line.trim().starts_with(['#', '!']));
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = match line {
                // Unlike Java, the library reads escapes in comments, and so trips over `C:\users`.
                Err(error) if error.line_number().is_some_and(is_comment) => continue,
                line => line.context("a backslash starts an escape; write \\\\ for one that does not")?,
            };
            if let LineContent::KVPair(key, value) = line.content()
                && !is_comment(line.line_number())
            {
                let key = key.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
                entries.push(Entry { key: key.into(), value: meant(value).into(), line: line.line_number() });
            }
        }
        Ok(Self(entries))
    }

    /// The entry that counts for `key`, unless its value is empty: the last, as in Java. One in another
    /// letter case counts only if none is spelled exactly, since RocketMQ would pass over it.
    pub fn take(&mut self, key: &str) -> Option<Entry> {
        let found: Vec<_> = self.0.extract_if(.., |entry| entry.key.eq_ignore_ascii_case(key)).collect();
        let chosen = found.iter().max_by_key(|entry| (entry.key == key, entry.line))?;
        if let Some(other) = found.iter().find(|other| other.value != chosen.value) {
            tracing::warn!("{chosen} overrides {other}");
        }
        Some(chosen.clone()).filter(|entry| !entry.value.is_empty())
    }

    /// Each key that is left, once.
    pub fn into_keys(self) -> Vec<String> {
        let mut seen = HashSet::new();
        let keys = self.0.into_iter().map(|entry| entry.key.escape_debug().to_string());
        keys.filter(|key| !key.is_empty() && seen.insert(key.to_lowercase())).collect()
    }
}

/// A value without what Java would keep in it though nobody means it to: a comment, spaces and quotes.
fn meant(value: &str) -> &str {
    let mut marks = value.match_indices('#').map(|(place, _)| &value[..place]);
    let value =
        marks.find(|before| before.chars().last().is_none_or(char::is_whitespace)).unwrap_or(value).trim();
    let unquoted = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
    unquoted.unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(text: &str) -> Option<String> {
        Entries::parse(text).unwrap().take("aKey").map(|entry| entry.value)
    }

    #[test]
    fn a_value_is_found_however_it_is_written() {
        for text in [
            "aKey=a b",
            " aKey : a b \t\r\n",
            "aKey a\\u0020b\r",
            "aKey=a \\\r\n    b",
            "aKey=a b\\",
            "AKEY = \"a b\"  # why",
            "# C:\\users\\\naKey=a b\n! aKey=old",
            "aKey=old\naKey=a b\nakey=ignored",
            "x=1\n\u{feff}aKey=a b\u{a0}",
        ] {
            assert_eq!(value_of(text).as_deref(), Some("a b"), "{text:?}");
        }
        assert_eq!(value_of("aKey=/数据#1").as_deref(), Some("/数据#1"));
        assert_eq!((value_of("aKey=old\naKey="), value_of("aKey= # none")), (None, None));
    }

    #[test]
    fn what_is_not_properties_is_refused() {
        assert!(format!("{:#}", Entries::parse("\na=C:\\users").err().unwrap()).contains("= 2"));
        assert!(Entries::parse("a\0=\0").is_err());
    }
}
