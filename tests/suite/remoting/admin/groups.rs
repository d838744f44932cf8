//! Making, changing, listing and deleting groups.

use super::super::{heartbeat, pull};
use super::{define_group, define_topic};
use crate::support::Broker;
use ringmq::model::GroupChange;
use ringmq::wire::remoting::Command;
use ringmq::wire::remoting::codes::{reply, request::*};
use serde_json::json;

fn show() -> Command {
    Command::request(GET_SUBSCRIPTIONGROUP_CONFIG).with("group", "billing")
}

#[test]
fn a_group_is_given_back_as_it_was_defined_and_acts_so() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    let defaults = remote.view(show());
    assert_eq!(
        (&defaults["retryMaxTimes"], &defaults["groupRetryPolicy"]["type"]),
        (&json!(16), &json!("CUSTOMIZED"))
    );

    let mut config = defaults.clone();
    for (name, value) in [
        ("retryMaxTimes", json!(3)),
        ("consumeEnable", json!(false)),
        ("consumeBroadcastEnable", json!(false)),
        ("consumeMessageOrderly", json!(true)),
        ("groupRetryPolicy", json!({ "type": "EXPONENTIAL", "exponentialRetryPolicy": { "initial": 5 } })),
        ("attributes", json!({ "+owner": "shop" })),
    ] {
        config[name] = value;
    }
    remote.ok(define_group(config.clone()));
    config["attributes"] = json!({ "owner": "shop" });
    assert_eq!(remote.view(show()), config);
    let listed = remote.view(Command::request(GET_ALL_SUBSCRIPTIONGROUP_CONFIG));
    assert_eq!(listed["subscriptionGroupTable"], json!({ "billing": config }));
    let settings = broker.client().group("billing").unwrap().settings;
    assert_eq!((settings.retries_max, settings.paused, settings.ordered), (Some(3), true, true));
    remote.ok(define_topic("orders", 1));
    remote.refuses(pull("orders", 0), reply::NO_PERMISSION, "paused");

    remote.ok(define_group(json!({ "groupName": "billing", "attributes": { "-owner": "" } })));
    assert_eq!(remote.view(show()), defaults);
}

#[test]
fn a_tool_that_writes_back_what_it_read_changes_nothing() {
    let broker = Broker::start();
    let changes = [GroupChange::RetriesMax(None), GroupChange::RetryWaitsMs(vec![5])];
    let (settings, mut remote) =
        (broker.client().create_group("billing", &changes).unwrap(), broker.remote());
    let config = remote.view(show());
    remote.ok(define_group(config));
    remote.refuses(
        define_group(json!({ "groupName": "billing", "retryMaxTimes": -1 })),
        reply::SYSTEM_ERROR,
        "-1",
    );
    remote.refuses(define_group(json!({ "retryMaxTimes": 1 })), reply::SYSTEM_ERROR, "groupName");
    assert_eq!(broker.client().group("billing").unwrap().settings, settings);
}

#[test]
fn groups_are_made_and_listed_in_bulk_and_deleted_twice() {
    let broker = Broker::start();
    let (mut remote, mut names) =
        (broker.remote(), Vec::from_iter((10..31).map(|number| format!("g{number}"))));
    let list = Vec::from_iter(names.iter().map(|name| json!({ "groupName": name })));
    remote.ok(Command::request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST)
        .with_json(&json!({ "groupConfigList": list })));
    let fields = ["groupSeq", "maxGroupNum", "totalGroupNum", "subscriptionGroupTable"];
    assert_eq!(remote.pages(GET_ALL_SUBSCRIPTIONGROUP_CONFIG, fields, 10), names);
    let delete = Command::request(DELETE_SUBSCRIPTIONGROUP).with("groupName", names.remove(4));
    remote.ok(delete.clone());
    remote.ok(delete);
    assert_eq!(remote.pages(GET_ALL_SUBSCRIPTIONGROUP_CONFIG, fields, 10), names);
}

#[test]
fn the_request_mode_decides_what_consumers_are_assigned() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    let body = |mode| json!({ "topic": "orders", "consumerGroup": "billing", "clientId": "a", "mode": mode });
    let set = |mode| Command::request(SET_MESSAGE_REQUEST_MODE).with_json(&body(mode));
    remote.refuses(set("POP"), reply::TOPIC_NOT_EXIST, "orders");
    remote.ok(define_topic("orders", 1));
    remote.ok(heartbeat("a", "*"));
    remote.refuses(set("PUSH"), reply::SYSTEM_ERROR, "PUSH");
    for mode in ["POP", "PULL"] {
        remote.ok(set(mode));
        let assigned = remote.view(Command::request(QUERY_ASSIGNMENT).with_json(&body(mode)));
        assert_eq!(assigned["messageQueueAssignments"][0]["mode"], mode);
    }
}
