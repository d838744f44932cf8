//! A parsed condition, and its value for one message. `None` is SQL's NULL, or *unknown*.

use super::number::Number;
use crate::model::MessageView;
use std::cmp::Ordering;

/// What a condition is asked about.
pub struct Subject<'a> {
    pub message: &'a MessageView<'a>,
    /// Its keys, with a space between them.
    pub keys: Option<&'a str>,
}

#[derive(Debug)]
pub enum Expression {
    Null,
    Truth(bool),
    Number(Number),
    Text(String),
    Property(String),
    Tag,
    Keys,
    Not(Box<Self>),
    /// A whole chain of `AND`, so that its length adds no depth.
    All(Vec<Self>),
    /// A whole chain of `OR`.
    Any(Vec<Self>),
    IsNull(Box<Self>),
    Equal(Box<[Self; 2]>),
    /// Compares two numbers, and says which orders satisfy it.
    Ordered(Box<[Self; 2]>, fn(Ordering) -> bool),
    /// The value, then both ends.
    Between(Box<[Self; 3]>),
    /// Each list is sorted.
    In {
        value: Box<Self>,
        texts: Vec<String>,
        numbers: Vec<Number>,
    },
    /// Looks for a part in a text, in the given way.
    Search(Box<Self>, fn(&str, &str) -> bool, String),
}

/// Properties are text, which is read as a number or a truth where one is wanted.
#[derive(Clone, Copy)]
enum Value<'a> {
    Truth(bool),
    Number(Number),
    Text(&'a str),
}

impl Expression {
    pub fn truth(&self, subject: &Subject) -> Option<bool> {
        self.value(subject)?.truth()
    }

    fn number(&self, subject: &Subject) -> Option<Number> {
        self.value(subject)?.number()
    }

    fn value<'a>(&'a self, subject: &Subject<'a>) -> Option<Value<'a>> {
        let truth = match self {
            Self::Null => return None,
            Self::Number(number) => return Some(Value::Number(*number)),
            Self::Text(text) => return Some(Value::Text(text)),
            Self::Property(wanted) => {
                let found = subject.message.properties().find(|(name, _)| name == wanted);
                return found.map(|(_, text)| Value::Text(text));
            }
            Self::Tag => return subject.message.tag().map(Value::Text),
            Self::Keys => return subject.keys.map(Value::Text),
            Self::Truth(truth) => *truth,
            Self::Not(inner) => !inner.truth(subject)?,
            Self::All(parts) => settled_by(false, parts.iter().map(|part| part.truth(subject)))?,
            Self::Any(parts) => settled_by(true, parts.iter().map(|part| part.truth(subject)))?,
            Self::IsNull(inner) => inner.value(subject).is_none(),
            Self::Equal(sides) => sides[0].value(subject)?.equals(sides[1].value(subject)?)?,
            Self::Ordered(sides, holds) => {
                holds(sides[0].number(subject)?.compare(sides[1].number(subject)?))
            }
            Self::Between(parts) => {
                let value = parts[0].number(subject)?;
                let [low, high] = [1, 2].map(|end| Some(value.compare(parts[end].number(subject)?)));
                settled_by(false, [low.map(Ordering::is_ge), high.map(Ordering::is_le)])?
            }
            Self::In { value, texts, numbers } => value.value(subject)?.is_in(texts, numbers)?,
            Self::Search(text, finds, part) => finds(text.value(subject)?.text()?, part),
        };
        Some(Value::Truth(truth))
    }
}

/// `AND`, which any false part settles, or `OR`, which any true one does.
fn settled_by(decisive: bool, truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut otherwise = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => otherwise = None,
        }
    }
    otherwise
}

impl<'a> Value<'a> {
    fn truth(self) -> Option<bool> {
        match self {
            Self::Truth(truth) => Some(truth),
            Self::Text(text) if text.eq_ignore_ascii_case("true") => Some(true),
            Self::Text(text) if text.eq_ignore_ascii_case("false") => Some(false),
            Self::Text(_) | Self::Number(_) => None,
        }
    }

    fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(text) => Number::parse(text),
            Self::Truth(_) => None,
        }
    }

    fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn equals(self, other: Self) -> Option<bool> {
        Some(match (self, other) {
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::Number(_), _) | (_, Self::Number(_)) => self.number()?.compare(other.number()?).is_eq(),
            _ => self.truth()? == other.truth()?,
        })
    }

    fn is_in(self, texts: &[String], numbers: &[Number]) -> Option<bool> {
        if self.text().is_some_and(|text| texts.binary_search_by(|it| it.as_str().cmp(text)).is_ok()) {
            return Some(true);
        }
        if numbers.is_empty() {
            return Some(false);
        }
        let number = self.number()?;
        Some(numbers.binary_search_by(|it| it.compare(number)).is_ok())
    }
}
