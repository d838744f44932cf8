//! Filters, and the names and ids that people type.

use super::{encoding::assert_round_trip, native::example_batch};
use crate::model::{Filter, MessageId, Name, Result, Ticket, tag_bit};
use std::{fmt::Debug, fmt::Display, str::FromStr};

pub fn examples(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

fn filter(input: &[u8], parse: fn(&str) -> Result<Filter>) -> Option<()> {
    let filter = parse(&String::from_utf8_lossy(input)).ok()?;
    assert_round_trip(&filter);
    let shown = parse(&filter.to_string()).expect("what is shown can be typed");
    assert!(shown == filter && shown.covers(&filter));
    for message in example_batch().iter() {
        assert_eq!(shown.selects(&message), filter.selects(&message));
        assert!(!filter.selects(&message) || filter.may_select(message.tag().map_or(0, tag_bit)));
    }
    Some(())
}

pub fn tag_filter(input: &[u8]) -> Option<()> {
    filter(input, Filter::tags)
}

pub fn sql_filter(input: &[u8]) -> Option<()> {
    filter(input, Filter::sql)
}

pub fn identifier(input: &[u8]) -> Option<()> {
    fn parse<T: FromStr + Display + PartialEq + Debug>(text: &str) -> Option<()> {
        let value: T = text.parse().ok()?;
        assert_eq!(value.to_string().parse().ok(), Some(value));
        Some(())
    }
    let text = String::from_utf8_lossy(input);
    parse::<Name>(&text).or(parse::<Ticket>(&text)).or(parse::<MessageId>(&text))
}

pub fn tag_filters() -> Vec<Vec<u8>> {
    examples(&["*", "paid || shipped||ü", "a|b || c"])
}

pub fn sql_filters() -> Vec<Vec<u8>> {
    examples(&[
        "region IN ('eu', 'O''Brien') AND total > 99.5 OR NOT (rush)",
        "total NOT BETWEEN -3 AND 1e6 /* enclosed */ and shop not in (7, .5, 5L) -- to the end",
        "\"trace-id\" IS NOT NULL OR TAGS <> 'ü' AND KEYS CONTAINS '17' AND rush = TRUE",
        "((NOT NOT region STARTSWITH 'e')) OR $a.b NOT ENDSWITH '' OR total <= paid",
    ])
}

pub fn identifiers() -> Vec<Vec<u8>> {
    examples(&["%RETRY%billing", "3-0-81920", "7F00000100002A9F0000000000034903"])
}
