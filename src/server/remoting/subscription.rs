//! What a heartbeat says, as loosely as clients write it, and the filter that a subscription means.

use crate::model::{Error, ErrorCode, Filter, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: SmolStr,
    #[serde(rename = "consumerDataSet")]
    pub consumers: Option<Vec<ConsumerData>>,
    #[serde(rename = "producerDataSet")]
    pub producers: Option<Vec<ProducerData>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProducerData {
    pub group_name: SmolStr,
}

/// Its enums are names, or from the C++ client, ordinals.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerData {
    pub group_name: SmolStr,
    consume_type: Value,
    message_model: Value,
    consume_from_where: Value,
    subscription_data_set: Option<Vec<SubscriptionData>>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionData {
    pub topic: SmolStr,
    pub sub_string: Option<String>,
    pub expression_type: Option<SmolStr>,
    /// A number, which may be in quotes.
    sub_version: Value,
}

impl ConsumerData {
    pub fn subscriptions(&self) -> &[SubscriptionData] {
        self.subscription_data_set.as_deref().unwrap_or_default()
    }

    pub fn consume_type(&self) -> &str {
        name_of(&self.consume_type, &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY", "CONSUME_POP"])
    }

    pub fn message_model(&self) -> &str {
        name_of(&self.message_model, &["BROADCASTING", "CLUSTERING"])
    }

    pub fn consume_from_where(&self) -> &str {
        let unused = "CONSUME_FROM_LAST_OFFSET";
        name_of(
            &self.consume_from_where,
            &[unused, unused, unused, unused, "CONSUME_FROM_FIRST_OFFSET", "CONSUME_FROM_TIMESTAMP"],
        )
    }

    /// Whether the client library pulls by itself, so that the application cannot move its offsets.
    pub fn is_push(&self) -> bool {
        self.consume_type() != "CONSUME_ACTIVELY"
    }

    pub fn is_broadcast(&self) -> bool {
        self.message_model().eq_ignore_ascii_case("BROADCASTING")
    }
}

fn name_of<'a>(value: &'a Value, names: &[&'static str]) -> &'a str {
    value.as_str().or_else(|| names.get(value.as_u64()? as usize).copied()).unwrap_or_default()
}

impl SubscriptionData {
    pub fn version(&self) -> i64 {
        self.sub_version.as_i64().or_else(|| self.sub_version.as_str()?.parse().ok()).unwrap_or_default()
    }

    pub fn filter(&self) -> Result<Filter> {
        filter(self.expression_type.as_deref(), self.sub_string.as_deref())
    }
}

pub fn is_by_tag(kind: Option<&str>) -> bool {
    matches!(kind, None | Some("" | "TAG"))
}

pub fn filter(kind: Option<&str>, expression: Option<&str>) -> Result<Filter> {
    match (kind, expression.unwrap_or_default()) {
        (_, "" | "*") => Ok(Filter::default()),
        // RocketMQ passes over empty tags, and no message has the tag `*`.
        (kind, tags) if is_by_tag(kind) => Filter::tags(
            &Vec::from_iter(tags.split("||").filter(|tag| !matches!(tag.trim(), "" | "*"))).join("||"),
        ),
        (Some("SQL92"), condition) => Filter::sql(condition),
        (kind, _) => Err(Error::new(
            ErrorCode::Invalid,
            format!("{:?} is not a kind of filter: use TAG or SQL92", kind.unwrap_or_default()),
        )),
    }
}
