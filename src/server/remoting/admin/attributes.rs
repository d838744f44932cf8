//! The attributes of topics and groups, which are kept as labels.

use super::invalid;
use crate::model::{Error, Labels, Result};
use std::collections::BTreeMap;

const LABEL_PREFIX: &str = "rocketmq.attribute.";
const EDITS_MAX: usize = 256;
/// Any other value of these is a mistake, or asks for a kind of topic that there is not.
const CHOICES: [(&str, &[&str]); 2] = [
    ("message.type", &["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED"]),
    ("cleanup.policy", &["DELETE"]),
];

/// Each is `+name` with its value, or `-name`. A bare name, as a listing has it, is set too.
pub type Edits = BTreeMap<String, String>;

pub fn of(labels: &Labels) -> BTreeMap<&str, &str> {
    labels.iter().filter_map(|(label, value)| Some((label.strip_prefix(LABEL_PREFIX)?, value))).collect()
}

/// Reads `+name=value,-name`.
pub fn parse(text: &str) -> Result<Edits> {
    let edit = |edit: &str| match edit.split_once('=') {
        Some((name, value)) if name.starts_with('+') => Ok((name.into(), value.into())),
        None if edit.starts_with('-') => Ok((edit.into(), String::new())),
        _ => Err(invalid(format!("the attribute {edit:?} is neither +name=value nor -name"))),
    };
    text.split_terminator(',').map(edit).collect()
}

/// Takes the edits of a switch out of `edits`, and returns how they leave it.
pub fn take_switch(edits: &mut Edits, name: &str) -> Result<Option<bool>> {
    let is_removed = edits.remove(&format!("-{name}")).is_some();
    let value = edits.remove(&format!("+{name}")).or(edits.remove(name));
    let wrong = |value| invalid(format!("the attribute {name} cannot be {value:?}: use true, false"));
    let value = value.map(|value| value.parse().map_err(|_| wrong(value))).transpose()?;
    Ok(value.or(is_removed.then_some(false)))
}

/// The labels that `edits` set or remove.
pub fn labels(edits: Edits) -> Result<Vec<(String, Option<String>)>> {
    let label = |(edit, value): (String, String)| {
        let (name, value) =
            (edit.strip_prefix(['+', '-']).unwrap_or(&edit), (!edit.starts_with('-')).then_some(value));
        match (CHOICES.iter().find(|(own, _)| *own == name), &value) {
            _ if name.is_empty() => Err(invalid("an attribute has no name")),
            (Some((_, choices)), Some(value)) if !choices.contains(&value.as_str()) => {
                Err(invalid(format!("the attribute {name} cannot be {value:?}: use {}", choices.join(", "))))
            }
            _ => Ok((format!("{LABEL_PREFIX}{name}"), value)),
        }
    };
    if edits.len() > EDITS_MAX {
        return Err(Error::over_limit("attributes in one request", edits.len(), EDITS_MAX));
    }
    edits.into_iter().map(label).collect()
}
