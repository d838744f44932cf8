//! Ordered groups: one holder for each queue, and retries in place.

use super::*;

fn ordered(retries_max: Option<u32>) -> Rig {
    let mut rig = Rig::new();
    rig.configure(vec![GroupChange::Ordered(true), GroupChange::RetriesMax(retries_max)]);
    rig.send(&["a", "b", "c"]);
    rig
}

#[test]
fn a_queue_has_one_holder_until_all_of_its_lease_is_settled() {
    let mut rig = ordered(Some(2));
    for delivery in rig.lease_with(1, 2, false, Filter::default()) {
        assert!(rig.lease(1).is_empty() && rig.lease(2).is_empty());
        rig.settle(1, &delivery, Verdict::Ack);
    }
    assert_eq!(bodies(&rig.lease(2)), ["c"]);
}

#[test]
fn a_failure_suspends_the_queue_and_is_retried_in_place_until_it_is_dead() {
    for restart in RESTARTS {
        let mut rig = ordered(Some(2));
        let mut leased = rig.lease(1);
        rig.settle(1, &leased.remove(0), Verdict::Ack);
        for attempts in [1, 2] {
            assert!(rig.settle(1, &leased[0], Verdict::Fail("no".into())));
            assert!(!rig.settle(1, &leased[0], Verdict::Fail("no".into())), "a resend is not charged again");
            rig.pass(1000);
            restart(&mut rig);
            assert!(rig.lease(1).is_empty());
            rig.pass(1);
            leased = rig.lease(1);
            assert_eq!((bodies(&leased), leased[0].origin.as_ref().unwrap().attempts), (vec!["b"], attempts));
        }
        rig.settle(1, &leased[0], Verdict::Fail("no".into()));
        rig.pass(0);
        assert_eq!(
            rig.dead_letters()[0].origin.as_ref().map(|origin| (origin.offset, origin.attempts)),
            Some((1, 3))
        );
        assert!(matches!(&rig.lease(1)[..], [Delivery { body, origin: None, .. }] if body == "c"));
    }
}

#[test]
fn with_no_limit_a_failure_blocks_its_queue() {
    let mut rig = ordered(None);
    for _ in 0..100 {
        let leased = rig.lease(1);
        assert_eq!(leased[0].body, "a");
        rig.settle(1, &leased[0], Verdict::Fail("no".into()));
        rig.pass(1001);
    }
    assert!(rig.dead_letters().is_empty());
}

#[test]
fn a_holder_that_may_still_be_at_work_keeps_its_queue_for_one_lease() {
    let losses = RESTARTS.into_iter().chain([(|rig| rig.end_member(1, false)) as fn(&mut Rig)]);
    for lose in losses {
        for comes_back in [false, true] {
            let mut rig = ordered(Some(2));
            rig.lease(1);
            rig.commit();
            lose(&mut rig);
            rig.pass(LEASE_MS - 1);
            assert!(rig.lease(2).is_empty());
            rig.pass(if comes_back { 0 } else { 2 });
            assert_eq!(rig.lease(if comes_back { 1 } else { 2 })[0].body, "a");
        }
    }
}

#[test]
fn a_holder_that_left_keeps_nothing_after_a_restart() {
    let mut rig = ordered(Some(2));
    rig.lease(1);
    rig.end_member(1, true);
    rig.restart_from_log(3);
    assert_eq!(rig.lease(2).len(), 3);
}

#[test]
fn after_a_lapse_the_whole_lease_comes_again_singly() {
    let mut rig = ordered(Some(0));
    rig.lease(1);
    rig.send(&["d", "e"]);
    rig.pass(LEASE_MS + 1);
    for expected in [&["a"][..], &["b"], &["c"], &["d", "e"]] {
        let leased = rig.lease(2);
        assert_eq!(bodies(&leased), expected);
        rig.settle(2, &leased[0], Verdict::Ack);
    }
    assert!(rig.dead_letters().is_empty());
}

#[test]
fn a_late_ack_does_not_open_a_queue_that_another_member_now_holds() {
    let mut rig = ordered(Some(2));
    let late = rig.lease(1);
    rig.pass(LEASE_MS + 1);
    assert_eq!(bodies(&rig.lease(2)), ["a"]);
    assert!(!rig.settle(1, &late[0], Verdict::Ack) && rig.lease(1).is_empty());
}
