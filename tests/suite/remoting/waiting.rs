//! Delay levels, timers, recall and transactions.

use super::*;
use crate::support::Broker;

const HALF: [(&str, &str); 2] = [("TRAN_MSG", "true"), ("PGROUP", "shop")];
const COMMIT: u32 = 8;
const ROLLBACK: u32 = 12;

fn end(half: &Command, decision: u32) -> Command {
    let request = Command::request(request::END_TRANSACTION)
        .with("producerGroup", "shop")
        .with("commitOrRollback", decision);
    request
        .with("commitLogOffset", position(half))
        .with("tranStateTableOffset", half.text("queueOffset").unwrap())
}

fn recall(timer: &Command) -> Command {
    Command::request(request::RECALL_MESSAGE)
        .with("topic", "orders")
        .with("recallHandle", timer.text("recallHandle").unwrap())
}

#[test]
fn a_level_is_clamped_and_outranks_a_timer_and_a_timer_is_not_timed_twice() {
    let broker = Broker::start_with(&["--delay-levels", "10ms 1h"]);
    let mut remote = broker.remote();
    remote.ok(send("last level", &[("DELAY", "99")]));
    remote.ok(send("level", &[("DELAY", "1"), ("TIMER_DELAY_SEC", "3600")]));
    assert_eq!(remote.await_message("orders", 0).body, "level");
    assert_eq!(remote.ok(send("past", &[("TIMER_DELIVER_MS", "1")])).get("queueOffset"), Ok(1));
    remote.ok(send("timer", &[("TIMER_DELAY_MS", "20")]));
    let out = &remote.await_message("orders", 2).properties["TIMER_OUT_MS"];
    assert_eq!(
        remote.ok(send("again", &[("TIMER_DELAY_SEC", "3600"), ("TIMER_OUT_MS", out)])).get("queueOffset"),
        Ok(3)
    );
    assert_eq!(broker.client().status().unwrap().parked.levels[1].messages, 1);
}

#[test]
fn a_timer_can_be_recalled_across_a_kill_until_it_is_delivered() {
    let mut broker = Broker::start();
    let far = broker.remote().ok(send("far", &[("TIMER_DELAY_SEC", "3600"), ("UNIQ_KEY", "k")]));
    let near = broker.remote().ok(send("near", &[("TIMER_DELAY_MS", "20")]));
    broker.restart();
    let mut remote = broker.remote();
    assert_eq!(remote.await_message("orders", 0).body, "near");
    assert_eq!(remote.call(recall(&near)).code, reply::ILLEGAL_OPERATION);
    assert_eq!(remote.call(with(recall(&far), "recallHandle", "djEgeA==")).code, reply::ILLEGAL_OPERATION);
    assert_eq!(remote.ok(recall(&far)).text("msgId"), Some("k"));
    assert_eq!(broker.client().status().unwrap().parked.timers, 0);
}

#[test]
fn the_first_decision_of_the_transactions_own_group_wins() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    let [kept, dropped] = ["kept", "dropped"].map(|body| remote.ok(send(body, &HALF)));
    assert!(
        remote
            .call(with(end(&kept, ROLLBACK), "producerGroup", "other"))
            .remark
            .contains("not a transaction of group other")
    );
    remote.ok(end(&kept, 0));
    assert_eq!(remote.call(pull("orders", 0)).code, reply::PULL_NOT_FOUND);
    let codes =
        [(&kept, COMMIT), (&kept, COMMIT), (&kept, ROLLBACK), (&dropped, ROLLBACK), (&dropped, COMMIT)]
            .map(|(half, decision)| remote.call(end(half, decision)).code);
    assert_eq!(codes, [0, 0, reply::ILLEGAL_OPERATION, 0, reply::ILLEGAL_OPERATION]);
    let [got] = &messages(&remote.ok(pull("orders", 0)))[..] else { panic!() };
    assert_eq!((&*got.body, got.sys_flag), ("kept", COMMIT));
}

#[test]
fn after_a_kill_any_producer_of_the_group_is_asked_about_an_undecided_transaction() {
    let mut broker = Broker::start_with(&[
        "--transaction-timeout",
        "10ms",
        "--transaction-check-interval",
        "100ms",
        "--transaction-checks",
        "1000",
    ]);
    broker.remote().ok(send("immune", &[HALF[0], HALF[1], ("CHECK_IMMUNITY_TIME_IN_SECONDS", "3600")]));
    let half = broker.remote().ok(send("x", &[HALF[0], HALF[1], ("UNIQ_KEY", "k")]));
    broker.restart();
    let mut remote = broker.remote();
    remote.ok(Command::request(request::HEART_BEAT)
        .with_json(&json!({"clientID": "two", "producerDataSet": [{"groupName": "shop"}]})));
    let check = remote.request(request::CHECK_TRANSACTION_STATE);
    assert_eq!(
        (check.get("commitLogOffset"), check.text("tranStateTableOffset")),
        (Ok(position(&half)), half.text("queueOffset"))
    );
    let asked = messages(&check).remove(0);
    assert_eq!(
        (&*asked.topic, &*asked.properties["PGROUP"], check.text("transactionId")),
        ("orders", "shop", Some("k"))
    );
    remote.ok(end(&half, COMMIT));
    assert_eq!(broker.bodies("orders"), ["x"]);
}
