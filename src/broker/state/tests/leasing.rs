//! Leases, the retry ladder and dead letters.

use super::*;
use crate::model::Cause;
use crate::model::limits::QUEUE_RANGES_MAX;

fn fail() -> Verdict {
    Verdict::Fail("no".into())
}

#[test]
fn the_ladder_has_16_steps_from_level_3_and_ends_in_one_dead_letter() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        rig.send(&["fine", "poison"]);
        let first = rig.lease(1);
        assert!(rig.settle(1, &first[0], Verdict::Ack) && rig.settle(1, &first[1], fail()));
        for (attempts, seconds) in (1..).zip(&LEVEL_SECONDS[2..]) {
            let due = rig.now.wall.after(seconds * 1000 + 1);
            rig.pass(seconds * 500);
            restart(&mut rig);
            rig.pass(seconds * 500);
            assert!(rig.lease(1).is_empty(), "retry {attempts} is early");
            rig.pass(1);
            let [retry] = &rig.lease(1)[..] else { panic!("retry {attempts} is late") };
            let (topic, group, cause, error) = (name("orders"), name("billing"), Cause::Failed, "no".into());
            assert_eq!(
                retry.origin,
                Some(Origin { topic, queue: 0, offset: 1, position: 1, group, attempts, due, cause, error })
            );
            assert!(rig.dead_letters().is_empty() && rig.settle(1, retry, fail()));
        }
        rig.pass(0);
        let [dead] = &rig.dead_letters()[..] else { panic!() };
        assert_eq!((dead.body.as_str(), dead.origin.as_ref().unwrap().attempts), ("poison", 17));
        rig.pass(86_400_000);
        assert_eq!((rig.lease(1).len(), rig.dead_letters().len(), rig.state().end(QUEUE)), (0, 1, 2));
    }
}

#[test]
fn a_groups_own_schedule_repeats_its_last_wait() {
    let mut rig = Rig::new();
    rig.configure(vec![GroupChange::RetryWaitsMs(vec![0, 70]), GroupChange::RetriesMax(None)]);
    rig.send(&["poison"]);
    let mut delivery = rig.lease(1).remove(0);
    for wait_ms in [0].into_iter().chain([71; 30]) {
        rig.settle(1, &delivery, fail());
        let due = rig.now.wall.after(wait_ms);
        rig.pass(wait_ms);
        delivery = rig.lease(1).remove(0);
        assert_eq!(delivery.origin.as_ref().unwrap().due, due);
    }
    rig.settle(1, &delivery, Verdict::Reject("for good".into()));
    rig.pass(0);
    assert_eq!(rig.dead_letters()[0].origin.as_ref().unwrap().error, "for good");
}

#[test]
fn a_failure_that_a_crash_loses_is_as_if_it_never_was() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        rig.send(&["a", "b"]);
        let leased = rig.lease(1);
        rig.settle(1, &leased[0], fail());
        rig.commit();
        rig.settle(1, &leased[1], fail());
        restart(&mut rig);
        rig.pass(10_001);
        assert_eq!(bodies(&[rig.lease(2), rig.lease(2), rig.lease(2)].concat()), ["b", "a"]);
    }
}

#[test]
fn a_message_that_crashes_its_consumer_does_not_take_its_batch_with_it() {
    let mut rig = Rig::new();
    rig.configure(vec![GroupChange::RetriesMax(Some(0))]);
    rig.send(&["a", "poison", "b"]);
    assert_eq!(rig.lease(1).len(), 3);
    rig.end_member(1, false);
    rig.pass(10_001);
    assert!(
        rig.lease_with(2, 100, false, Filter::default()).is_empty(),
        "suspects go only to a member that is idle"
    );
    for body in ["a", "poison", "b"] {
        let [suspect] = &rig.lease(2)[..] else { panic!() };
        assert_eq!((suspect.body.as_str(), suspect.origin.as_ref().unwrap().cause), (body, Cause::Lapsed));
        if body == "poison" {
            rig.end_member(2, false)
        } else {
            assert!(rig.settle(2, suspect, Verdict::Ack))
        }
    }
    rig.pass(86_400_000);
    assert_eq!((bodies(&rig.dead_letters()), rig.lease(2).len()), (vec!["poison"], 0));
}

#[test]
fn a_lease_lapses_on_time_unless_it_is_extended() {
    let mut rig = Rig::new();
    rig.send(&["slow", "lost"]);
    let leased = rig.lease(1);
    rig.pass(LEASE_MS);
    assert!(
        rig.settle(1, &leased[0], Verdict::Extend(60_000))
            && !rig.settle(2, &leased[1], Verdict::Extend(60_000))
    );
    rig.pass(1);
    assert!(!rig.settle(1, &leased[1], fail()), "it has been charged already");
    rig.pass(20_000);
    assert_eq!(bodies(&rig.lease(2)), ["lost"]);
    assert!(rig.settle(1, &leased[0], Verdict::Ack));
}

#[test]
fn what_is_returned_left_or_never_received_is_not_charged() {
    let ends: [fn(&mut Rig, &Delivery); 3] = [
        |rig, delivery| assert!(rig.settle(1, delivery, Verdict::Return)),
        |rig, _| rig.end_member(1, true),
        |rig, _| rig.shards.iter_mut().for_each(|state| state.undo_lease(GROUP, TOPIC, MemberId(1), 1)),
    ];
    for end in ends {
        let mut rig = Rig::new();
        rig.send(&["a"]);
        let delivery = rig.lease(1).remove(0);
        assert!(rig.lease(2).is_empty());
        end(&mut rig, &delivery);
        assert!(matches!(&rig.lease(2)[..], [Delivery { origin: None, .. }]));
    }
}

#[test]
fn a_lease_from_before_a_restart_can_be_settled_and_one_from_before_a_reset_cannot() {
    let mut rig = Rig::new();
    rig.send(&["acked", "kept", "dropped"]);
    let leased = rig.lease(1);
    rig.restart_from_checkpoint(3);
    assert!(rig.settle(1, &leased[0], Verdict::Ack) && rig.settle(1, &leased[1], Verdict::Extend(5000)));
    assert_eq!(bodies(&rig.lease(2)), ["dropped"]);
    rig.decide(rig.owner(QUEUE), |state, _, log| state.move_group(GROUP, QUEUE, 0, Move::Reset, log))
        .unwrap();
    assert!(!rig.settle(1, &leased[1], Verdict::Ack));
    assert_eq!(rig.lease(2).len(), 3);
}

#[test]
fn what_a_filter_passes_over_is_finished_with_its_neighbours() {
    let mut rig = Rig::new();
    rig.send(&["b", "a", "b", "a", "b"]);
    assert!(
        rig.lease_with(1, 100, false, Filter::tags("a").unwrap()).is_empty(),
        "it is not the group's filter"
    );
    rig.set(|catalog| catalog.subscribe(GROUP, &name("orders"), Some(&Filter::tags("a").unwrap()))).unwrap();
    rig.commit();
    let leased = rig.lease_with(1, 100, false, Filter::tags("a").unwrap());
    assert_eq!((bodies(&leased), rig.pending()), (vec!["a", "a"], 0));
    leased.iter().for_each(|delivery| assert!(rig.settle(1, delivery, Verdict::Ack)));
    rig.send(&["b"]);
    assert!(rig.lease_with(1, 100, false, Filter::tags("a").unwrap()).is_empty());
    rig.commit();
    assert_eq!(rig.state().backlog(GROUP, QUEUE), Backlog { watermark: 6, end: 6, ..Backlog::default() });
}

#[test]
fn a_paused_group_leases_nothing() {
    let mut rig = Rig::new();
    rig.send(&["a"]);
    rig.configure(vec![GroupChange::Paused(true)]);
    assert!(rig.lease(1).is_empty());
    rig.configure(vec![GroupChange::Paused(false)]);
    assert_eq!(rig.lease(1).len(), 1);
}

#[test]
fn at_the_limit_of_ranges_only_the_gaps_are_leased() {
    let mut rig = Rig::new();
    rig.send(&vec!["a"; QUEUE_RANGES_MAX + 9]);
    let leased = rig.lease_with(1, QUEUE_RANGES_MAX as u32, false, Filter::default());
    leased.iter().skip(1).step_by(2).for_each(|delivery| _ = rig.settle(1, delivery, Verdict::Ack));
    assert!(rig.lease(2).is_empty());
    rig.settle(1, &leased[4], Verdict::Ack);
    assert_eq!(rig.lease(2).len(), 9);
}

#[test]
fn a_dead_letter_is_redriven_once_and_starts_its_ladder_again() {
    let mut rig = Rig::new();
    rig.send(&["again", "gone"]);
    rig.lease(1).iter().for_each(|delivery| _ = rig.settle(1, delivery, Verdict::Reject("no".into())));
    rig.pass(0);
    let queue = rig.dead_letters()[0].span.queue;
    for expected in [1, 0] {
        for (stored, redrive) in rig.stored(queue).iter().zip([true, false]) {
            let take = |state: &mut State, now, log: Log| {
                state.take_dead_letters((GROUP, queue), stored, redrive, now, log)
            };
            assert_eq!(rig.providing(rig.owner(queue), take), expected);
        }
        rig.commit();
        rig.restart_from_checkpoint(2);
    }
    rig.pass(0);
    let [Delivery { body, origin: Some(origin), .. }] = &rig.lease(1)[..] else { panic!() };
    assert_eq!((body.as_str(), origin.attempts, origin.cause), ("again", 0, Cause::Redriven));
}

#[test]
fn a_group_cannot_read_its_own_dead_letters_whichever_is_set_first() {
    let mut rig = Rig::new();
    let to = |topic| vec![GroupChange::DeadLetterTopic(Some(name(topic)))];
    assert!(rig.set(|catalog| catalog.configure_group(name("billing"), false, to("orders"))).is_err());
    rig.set(|catalog| catalog.create_topic(name("dead"), 1, false)).unwrap();
    rig.configure(to("dead"));
    assert_eq!(
        rig.set(|catalog| catalog.subscribe(GROUP, &name("dead"), None)).unwrap_err().code(),
        ErrorCode::Invalid
    );
}
