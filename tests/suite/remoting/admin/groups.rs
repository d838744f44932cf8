//! Making, changing, listing and deleting groups.

use super::super::{DEAD_LETTERS, RETRIES, heartbeat, position, pull, send};
use super::{about, define_group, define_topic};
use crate::support::{Broker, wait_until};
use ringmq::model::{ErrorCode, GroupChange};
use ringmq::wire::remoting::Command;
use ringmq::wire::remoting::codes::{reply, request::*};
use serde_json::json;

fn show() -> Command {
    Command::request(GET_SUBSCRIPTIONGROUP_CONFIG).with("group", "billing")
}

fn delete(group: &str) -> Command {
    Command::request(DELETE_SUBSCRIPTIONGROUP).with("groupName", group)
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
    let delete = delete(&names.remove(4));
    remote.ok(delete.clone());
    remote.ok(delete);
    assert_eq!(remote.pages(GET_ALL_SUBSCRIPTIONGROUP_CONFIG, fields, 10), names);
}

#[test]
fn a_group_with_members_is_deleted_once_they_have_gone() {
    let broker = Broker::start();
    let (mut tool, mut member) = (broker.remote(), broker.remote());
    let plain = delete("billing").with("cleanOffset", false);
    tool.ok(define_topic("orders", 1));
    let native = broker.client().consumer("orders").group("native").by_offset().unwrap();
    tool.refuses(delete("native"), reply::NO_PERMISSION, "connected members");
    drop(native);
    member.ok(heartbeat("a", "*"));
    member.commit(0);
    tool.refuses(plain.clone(), reply::NO_PERMISSION, "connected members");
    drop(member);
    // What `mqadmin deleteSubGroup -c` sends.
    wait_until("the deletion", || tool.call(plain.clone()).code == reply::SUCCESS);
    [RETRIES, DEAD_LETTERS].into_iter().for_each(|topic| _ = tool.ok(about(DELETE_TOPIC_IN_BROKER, topic)));
    assert_eq!(broker.client().group("billing").unwrap_err().code(), ErrorCode::UnknownGroup);
}

#[test]
fn pending_retries_are_deleted_only_with_the_flag() {
    let broker = Broker::start_with(&["--delay-levels", "1h"]);
    let (mut remote, client) = (broker.remote(), broker.client());
    let failed = position(&remote.ok(send("one", &[])));
    for flag in ["cleanOffset", "removeOffset"] {
        let send_back = Command::request(CONSUMER_SEND_MSG_BACK).with("group", "billing");
        remote.ok(send_back.with("offset", failed).with("delayLevel", 0));
        remote.refuses(delete("billing"), reply::NO_PERMISSION, "pending retries (1)");
        remote.refuses(delete("billing").with(flag, false), reply::NO_PERMISSION, "-r true");
        assert_eq!(client.status().unwrap().parked.levels[0].messages, 1);
        remote.ok(delete("billing").with(flag, true));
        assert_eq!(client.status().unwrap().parked.levels[0].messages, 0);
    }
}

#[test]
fn a_group_with_open_transactions_is_deleted_through_neither_protocol() {
    let broker = Broker::start();
    let (mut remote, client) = (broker.remote(), broker.client());
    let half = remote.ok(send("half", &[("TRAN_MSG", "true"), ("PGROUP", "shop")]));
    remote.refuses(delete("shop").with("cleanOffset", true), reply::NO_PERMISSION, "open transactions");
    assert_eq!(client.delete_group("shop").unwrap_err().code(), ErrorCode::Conflict);
    client.create_group("other", &[]).unwrap();
    client.delete_group("other").unwrap();

    let commit = Command::request(END_TRANSACTION).with("producerGroup", "shop").with("commitOrRollback", 8);
    let commit = commit.with("tranStateTableOffset", half.text("queueOffset").unwrap());
    remote.ok(commit.with("commitLogOffset", position(&half)));
    client.delete_group("shop").unwrap();
}

#[test]
fn nothing_is_assigned_while_other_brokers_are_unknown_unless_there_can_be_none() {
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let assigned = |flags: &[&str]| {
        let broker = Broker::start_with(flags);
        let mut remote = broker.remote();
        remote.ok(define_topic("orders", 2));
        remote.ok(heartbeat("a", "*"));
        let body = json!({ "topic": "orders", "consumerGroup": "billing", "clientId": "a" });
        let reply = remote.view(Command::request(QUERY_ASSIGNMENT).with_json(&body));
        reply["messageQueueAssignments"].as_array().map(Vec::len)
    };
    assert_eq!(assigned(&["--namesrv", &mute.local_addr().unwrap().to_string()]), None);
    assert_eq!(assigned(&["--namesrv-listen", "off"]), Some(2));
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
