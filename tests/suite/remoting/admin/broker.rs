//! The broker's settings and figures.

use super::super::{position, pull, send};
use super::{about, define_topic};
use crate::support::{Broker, PATIENCE, next_text, remoting::Remote};
use ringmq::model::Start;
use ringmq::wire::remoting::Command;
use ringmq::wire::remoting::codes::{reply, request::*};
use std::collections::HashMap;
use std::task::Poll;

fn settings(remote: &mut Remote) -> HashMap<String, String> {
    java_properties::read(&remote.ok(Command::request(GET_BROKER_CONFIG)).body[..]).unwrap()
}

fn update(text: &str) -> Command {
    Command::request(UPDATE_BROKER_CONFIG).with_body(text.to_owned())
}

fn count(name: &str, key: &str) -> Command {
    Command::request(VIEW_BROKER_STATS_DATA).with("statsName", name).with("statsKey", key)
}

#[test]
fn the_settings_are_those_that_it_runs_with() {
    let broker =
        Broker::start_with(&["--broker-name", "east", "--flush", "async", "--delay-levels", "90s 2h"]);
    let settings = settings(&mut broker.remote());
    let shown =
        ["brokerName", "flushDiskType", "messageDelayLevel", "storePathRootDir"].map(|key| &settings[key]);
    assert_eq!(shown, ["east", "ASYNC_FLUSH", "90s 2h", broker.data_dir().to_str().unwrap()]);
}

#[test]
fn only_the_permission_can_be_changed_and_it_outlasts_a_restart() {
    let mut broker = Broker::start();
    let mut remote = broker.remote();
    let before = settings(&mut remote);
    remote.refuses(
        update("brokerPermission=4\nstorePathRootDir=elsewhere\n"),
        reply::NO_PERMISSION,
        "storePathRootDir",
    );
    remote.refuses(update("brokerPermission=2"), reply::SYSTEM_ERROR, "cannot be 2");
    assert_eq!(settings(&mut remote), before);

    remote.ok(send("one", &[]));
    remote.ok(update("brokerPermission=4\n"));
    broker.kill();
    broker.restart();
    let mut remote = broker.remote();
    assert_eq!(settings(&mut remote)["brokerPermission"], "4");
    remote.refuses(send("two", &[]), reply::NO_PERMISSION, "closed to sends");
    remote.ok(update("brokerPermission=6\n"));
    remote.ok(send("three", &[]));
    assert_eq!(broker.bodies("orders"), ["one", "three"]);
}

#[test]
fn the_figures_count_the_work_of_both_protocols() {
    let broker = Broker::start();
    let (mut remote, client) = (broker.remote(), broker.client());
    let runtime =
        |remote: &mut Remote| remote.view(Command::request(GET_BROKER_RUNTIME_INFO))["table"].clone();
    let idle = runtime(&mut remote);
    assert_eq!([&idle["putTps"], &idle["getTransferredTps"]], ["0.0 0.0 0.0"; 2]);
    assert!(idle["earliestMessageTimeStamp"].is_null());

    remote.ok(define_topic("orders", 1));
    remote.ok(send("one", &[]));
    broker.store("orders", 0, &["two", "three"]);
    let last_position = position(&remote.ok(send("later", &[("TIMER_DELAY_SEC", "3600")])));
    remote.ok(pull("orders", 1));
    let reader = |group| client.consumer("orders").group(group).start(Start::Beginning);
    let (leasing, mut by_offset) =
        (reader("leasing").open().unwrap(), reader("offsets").by_offset().unwrap());
    for _ in 0..3 {
        let Poll::Ready(Some(message)) = leasing.receive_timeout(PATIENCE).unwrap() else {
            panic!("none came")
        };
        message.ack();
        next_text(&mut by_offset);
    }
    assert!(by_offset.commit().unwrap());

    let table = runtime(&mut remote);
    let totals = ["msgPutTotalTodayNow", "msgGetTotalTodayNow", "timerCongestNum", "ringmqDueRecords"]
        .map(|key| &table[key]);
    assert_eq!(totals, ["4", "8", "1", "0"]);
    let last_number =
        |key: &str| table[key].as_str().unwrap().rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    assert!((4.0 / 630.0..=4.0 / 600.0).contains(&last_number("putTps")));
    assert!((8.0 / 630.0..=8.0 / 600.0).contains(&last_number("getTransferedTps")));
    assert!(last_number("commitLogDiskRatio") > 0.0 && last_number("commitLogDiskRatio") <= 1.0);
    assert!(last_number("commitLogMaxOffset") > last_position as f64);
    let earliest = remote.ok(about(GET_EARLIEST_MSG_STORETIME, "orders").with("queueId", 0));
    assert_eq!(table["earliestMessageTimeStamp"], earliest.text("timestamp").unwrap());

    for (request, sum) in [
        (count("TOPIC_PUT_NUMS", "orders"), 3),
        (count("GROUP_GET_NUMS", "orders@billing"), 2),
        (count("GROUP_GET_NUMS", "orders@leasing"), 3),
        (count("GROUP_GET_NUMS", "orders@offsets"), 3),
    ] {
        let counts = remote.view(request);
        assert_eq!([&counts["statsHour"]["sum"], &counts["statsDay"]["sum"]], [sum; 2], "{counts}");
    }
    remote.refuses(count("GROUP_GET_SIZE", "orders@billing"), reply::SYSTEM_ERROR, "GROUP_GET_SIZE");
}
