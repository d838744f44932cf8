//! The requests of operators' tools: `mqadmin`, the dashboard and the proxy.

mod attributes;
mod broker;
mod connections;
mod groups;
mod listing;
mod messages;
mod progress;
mod queues;
mod statistics;
mod topics;

use super::Session;
use super::refusal::{Answer, Refusal, success};
use crate::model::{Error, ErrorCode, Result};
use crate::wire::remoting::Command;
use crate::wire::remoting::codes::{reply, request::*};
use futures_util::future::try_join_all;
use std::rc::Rc;

const CHANGES_AT_ONCE: usize = 256;

pub async fn perform(session: &Rc<Session>, request: &Command) -> Answer {
    match request.code {
        UPDATE_AND_CREATE_TOPIC => topics::update(session, request).await,
        UPDATE_AND_CREATE_TOPIC_LIST => topics::update_many(session, request).await,
        DELETE_TOPIC_IN_BROKER => topics::delete(session, request).await,
        GET_TOPIC_CONFIG => topics::show(session, request),
        GET_ALL_TOPIC_CONFIG => topics::list(session, request),
        GET_SYSTEM_TOPIC_LIST_FROM_BROKER => Ok(topics::list_implicit(session)),

        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => groups::update(session, request).await,
        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => groups::update_many(session, request).await,
        DELETE_SUBSCRIPTIONGROUP => groups::delete(session, request).await,
        GET_SUBSCRIPTIONGROUP_CONFIG => groups::show(session, request).await,
        GET_ALL_SUBSCRIPTIONGROUP_CONFIG => groups::list(session, request),
        SET_MESSAGE_REQUEST_MODE => groups::set_mode(session, request).await,

        GET_TOPIC_STATS_INFO => progress::of_topic(session, request).await,
        GET_CONSUME_STATS => progress::of_group(session, request).await,
        GET_BROKER_CONSUME_STATS => progress::of_all_groups(session, request).await,
        QUERY_CONSUME_TIME_SPAN => progress::time_spans(session, request).await,
        QUERY_TOPIC_CONSUME_BY_WHO => progress::readers(session, request),
        QUERY_TOPICS_BY_CONSUMER => progress::read_topics(session, request),
        INVOKE_BROKER_TO_RESET_OFFSET => progress::reset(session, request).await,

        GET_CONSUMER_CONNECTION_LIST => connections::consumers(session, request).await,
        GET_PRODUCER_CONNECTION_LIST => connections::producers(session, request),
        GET_ALL_PRODUCER_INFO => Ok(connections::all_producers(session)),
        QUERY_SUBSCRIPTION_BY_CONSUMER => connections::subscription(session, request),
        GET_CONSUMER_RUNNING_INFO => connections::relay(session, request.clone()).await,
        CONSUME_MESSAGE_DIRECTLY => connections::consume_directly(session, request).await,
        INVOKE_BROKER_TO_GET_CONSUMER_STATUS => connections::offsets(session, request).await,

        QUERY_MESSAGE => messages::query(session, request).await,
        VIEW_MESSAGE_BY_ID => Ok(success().with_body(messages::at(session, request.get("offset")?).await?)),
        GET_EARLIEST_MSG_STORETIME => messages::earliest(session, request).await,

        GET_BROKER_CONFIG => Ok(broker::settings(session)),
        UPDATE_BROKER_CONFIG => broker::update(session, request).await,
        GET_BROKER_RUNTIME_INFO => statistics::runtime(session).await,
        VIEW_BROKER_STATS_DATA => statistics::counts(session, request).await,

        code => Err(Refusal::new(
            reply::REQUEST_CODE_NOT_SUPPORTED,
            format!("request code {code} is not supported"),
        )),
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Invalid, message.into())
}

/// The answer to a deletion. Tools delete a group's topics without asking whether it has them.
fn deleted(result: Result<()>) -> Answer {
    match result {
        Err(error) if !matches!(error.code(), ErrorCode::UnknownTopic | ErrorCode::UnknownGroup) => {
            Err(error.into())
        }
        _ => Ok(success()),
    }
}

/// Makes each change of a list, so many at once that they share commits. The first refusal ends it.
async fn for_each<T, F: Future<Output = Answer<()>>>(items: Vec<T>, change: impl Fn(T) -> F) -> Answer {
    let mut items = items.into_iter().peekable();
    while items.peek().is_some() {
        try_join_all(items.by_ref().take(CHANGES_AT_ONCE).map(&change)).await?;
    }
    Ok(success())
}
