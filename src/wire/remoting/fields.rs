//! A header's fields.

use smallvec::SmallVec;
use std::fmt::{Display, Write};

/// Names and values, end to end in one text, so that a header costs one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields {
    text: String,
    /// Where each name and each value ends.
    ends: SmallVec<[[u32; 2]; 16]>,
}

impl Fields {
    /// Adds one, beside any of the same name.
    #[inline]
    pub fn push(&mut self, name: &str, value: &str) {
        self.push_with(name, |text| text.push_str(value));
    }

    /// Adds one whose value `write` appends.
    #[inline]
    pub fn push_with(&mut self, name: &str, write: impl FnOnce(&mut String)) {
        self.begin(name);
        write(&mut self.text);
        self.end();
    }

    /// Adds one with a value of any kind.
    #[inline]
    pub fn push_shown(&mut self, name: &str, value: impl Display) {
        self.push_with(name, |text| _ = write!(text, "{value}"));
    }

    /// Removes those of this name.
    pub fn remove(&mut self, name: &str) {
        let all = std::mem::take(self);
        all.iter().filter(|(own, _)| *own != name).for_each(|(name, value)| self.push(name, value));
    }

    /// The value of the first with this name.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        let mut start = 0;
        for [middle, end] in self.ends.iter().map(|ends| ends.map(|end| end as usize)) {
            // Byte by byte: most names are one letter, for which a call to compare costs more.
            if middle - start == name.len() && self.text.as_bytes()[start..middle].iter().eq(name.as_bytes())
            {
                return Some(&self.text[middle..end]);
            }
            start = end;
        }
        None
    }

    /// All of them, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut start = 0;
        self.ends.iter().map(move |&[middle, end]| {
            let (start, middle) = (std::mem::replace(&mut start, end as usize), middle as usize);
            (&self.text[start..middle], &self.text[middle..end as usize])
        })
    }

    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// Starts a field, whose value is whatever is then added to [`Self::value`] until [`Self::end`].
    #[inline]
    pub(super) fn begin(&mut self, name: &str) {
        if self.text.capacity() == 0 {
            self.text.reserve(256);
        }
        self.text.push_str(name);
        self.ends.push([self.text.len() as u32; 2]);
    }

    #[inline]
    pub(super) fn value(&mut self) -> &mut String {
        &mut self.text
    }

    #[inline]
    pub(super) fn end(&mut self) {
        self.ends.last_mut().into_iter().for_each(|[_, end]| *end = self.text.len() as u32);
    }
}
