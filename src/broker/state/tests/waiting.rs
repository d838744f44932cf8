//! Delay levels, timers and transactions.

use super::*;
use crate::model::Cause;
use crate::model::limits::WAIT_MS_MAX;

const HOUR_MS: u64 = 3_600_000;

impl Rig {
    fn delivered(&self) -> Vec<String> {
        self.contents(QUEUE).into_iter().map(|delivery| delivery.body).collect()
    }

    fn begin(&mut self) -> Ticket {
        self.park("order", When::OnCommit(name("billing")))
    }

    fn resolve(&mut self, ticket: Ticket, deliver: bool) -> Result<Option<Fate>, ErrorCode> {
        self.decide(self.owner(QUEUE), |state, _, log| state.resolve(ticket, deliver, log))
            .map_err(|error| error.code())
    }

    /// Asks a producer about all that is due, and returns how many that was.
    fn check(&mut self) -> usize {
        let checked = self.decide(self.owner(QUEUE), |state, now, log| {
            let spots = state.take_unasked(&name("billing"), usize::MAX, usize::MAX);
            spots.iter().filter(|spot| state.check(spot.position, true, now, log)).count()
        });
        self.commit();
        checked
    }
}

#[test]
fn each_level_waits_its_time_and_keeps_its_order() {
    let (mut rig, mut passed) = (Rig::new(), 0);
    (1..=18).rev().for_each(|level| _ = ["first", "second"].map(|body| rig.park(body, When::Level(level))));
    assert!(rig.state().parked_counts().levels.iter().all(|level| level.messages == 2));
    for (level, seconds) in (1..).zip(LEVEL_SECONDS) {
        rig.pass(seconds * 1000 - std::mem::replace(&mut passed, seconds * 1000 + 1));
        RESTARTS[level % 3](&mut rig);
        rig.pass(0);
        assert_eq!(rig.delivered().len(), 2 * level - 2);
        rig.pass(1);
        assert_eq!(rig.delivered(), ["first", "second"].repeat(level));
    }
}

#[test]
fn records_count_as_due_until_they_are_released() {
    let mut rig = Rig::new();
    let tickets = [10, 10, HOUR_MS].map(|wait| rig.park("timer", When::After(wait)));
    assert_eq!(rig.state().due_records(), 0);
    rig.decide(rig.owner(QUEUE), |state, _, _| {
        state.heed_due(vec![tickets[0].position, tickets[1].position])
    });
    assert_eq!(rig.state().due_records(), 2);
    rig.pass(10);
    assert_eq!((rig.state().due_records(), rig.delivered().len()), (0, 2));
}

#[test]
fn waits_outside_the_limits_are_refused() {
    let mut rig = Rig::new();
    let too_far = When::At(rig.now.wall.after(WAIT_MS_MAX + 1));
    let refusals =
        [When::Level(0), When::Level(19), When::After(u64::MAX), too_far, When::OnCommit(name("nobody"))];
    let codes =
        refusals.map(|when| rig.try_send(Sequence::default(), when, &[Message::new("")]).unwrap_err());
    use ErrorCode::{Invalid, LimitExceeded, UnknownGroup};
    assert_eq!(codes, [Invalid, Invalid, LimitExceeded, LimitExceeded, UnknownGroup]);
}

#[test]
fn a_release_that_a_crash_loses_is_made_again_and_one_that_it_keeps_is_not() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        rig.park("year", When::At(rig.now.wall.after(WAIT_MS_MAX)));
        rig.pass(WAIT_MS_MAX - 1);
        rig.now.wall.0 += 1;
        rig.turn();
        assert_eq!((rig.pending(), rig.delivered().len()), (1, 0));
        for _ in 0..2 {
            restart(&mut rig);
            rig.pass(0);
            assert_eq!(rig.delivered(), ["year"]);
        }
    }
}

#[test]
fn a_step_of_the_wall_clock_moves_only_timers_set_to_an_instant() {
    for is_forward in [true, false] {
        let mut rig = Rig::new();
        rig.send(&["leased", "failed"]);
        let leased = rig.lease(1);
        rig.settle(1, &leased[1], Verdict::Fail(String::new()));
        rig.park("level", When::Level(3));
        rig.park("at", When::At(rig.now.wall.after(10_000)));
        // Decided before the step, and applied after it.
        rig.try_send(Sequence::default(), When::After(10_000), &[Message::new("after")]).unwrap();
        rig.now.wall.0 = if is_forward { rig.now.wall.0 + HOUR_MS } else { rig.now.wall.0 - HOUR_MS };
        rig.pass(10_000);
        assert_eq!(rig.delivered()[2..], ["at"][..usize::from(is_forward)]);
        assert_eq!(rig.state().backlog(GROUP, QUEUE).leased, 1);
        rig.pass(1);
        assert_eq!(rig.delivered()[2 + usize::from(is_forward)..], ["level", "after"]);
        assert!(bodies(&[rig.lease(2), rig.lease(2)].concat()).contains(&"failed"));
        rig.pass(HOUR_MS);
        assert_eq!(rig.delivered().len(), 5);
    }
}

#[test]
fn many_timers_fire_in_order_of_time_less_those_cancelled() {
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
    let mut timers = Vec::new();
    for round in 0..12 {
        for _ in 0..1000 {
            let due = rig.now.wall.after(random.u64(1..HOUR_MS));
            let placed = rig.try_send(Sequence::default(), When::At(due), &[Message::new(due.0.to_string())]);
            let Ok(Placed::Parked(ticket)) = placed else { panic!() };
            timers.push((due.0.to_string(), ticket));
        }
        rig.pass(0);
        if round < 4 {
            rig.restart_from_checkpoint(round + 1);
        }
    }
    random.shuffle(&mut timers);
    timers.drain(2000..).for_each(|(_, ticket)| assert_eq!(rig.resolve(ticket, false), Ok(None)));
    rig.pass(0);
    assert!(rig.schedule.count() == 2000 && rig.state().parked_counts().timers == 2000);
    rig.restart_from_checkpoint(3);
    rig.pass(HOUR_MS);
    timers.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(rig.delivered(), Vec::from_iter(timers.into_iter().map(|(due, _)| due)));
}

#[test]
fn only_a_timer_can_be_cancelled_and_only_before_it_fires() {
    let mut rig = Rig::new();
    let (timer, level) = (rig.park("timer", When::After(5)), rig.park("level", When::Level(1)));
    assert_eq!([rig.resolve(timer, true), rig.resolve(level, false)], [Err(ErrorCode::Invalid); 2]);
    assert_eq!(rig.resolve(Ticket { position: 1, ..timer }, false), Ok(Some(Fate::Forgotten)));
    rig.pass(6);
    assert_eq!(rig.resolve(timer, false), Ok(Some(Fate::Delivered)));
}

#[test]
fn the_first_decision_wins_whatever_comes_between() {
    let betweens = RESTARTS.map(Some).into_iter().chain([None]);
    for (between, (first, second)) in
        betweens.flat_map(|it| [(true, true), (true, false), (false, true)].map(|pair| (it, pair)))
    {
        let mut rig = Rig::new();
        let ticket = rig.begin();
        assert_eq!(rig.resolve(ticket, first), Ok(None));
        if let Some(restart) = between {
            rig.pass(0);
            restart(&mut rig);
        }
        rig.resolve(ticket, second).unwrap();
        rig.pass(HOUR_MS);
        assert_eq!(
            rig.resolve(ticket, second),
            Ok(Some(if first { Fate::Delivered } else { Fate::Dropped }))
        );
        assert_eq!((rig.delivered().len(), rig.check()), (usize::from(first), 0));
    }
}

#[test]
fn only_checks_that_are_sent_count_and_after_15_it_is_a_dead_letter() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        let ticket = rig.begin();
        rig.pass(6000);
        assert_eq!(rig.check(), 0);
        let logged = rig.log.len();
        (0..20).for_each(|_| rig.pass(60_000));
        assert_eq!(rig.log.len(), logged, "nothing is logged while no producer is there");
        for _ in 0..15 {
            assert_eq!(rig.check(), 1);
            restart(&mut rig);
            rig.pass(60_000);
            assert!(rig.check() == 0 && rig.dead_letters().is_empty());
            rig.pass(1);
        }
        assert_eq!((rig.check(), rig.resolve(ticket, true)), (0, Ok(Some(Fate::Abandoned))));
        let [Delivery { span, origin: Some(origin), .. }] = &rig.dead_letters()[..] else { panic!() };
        assert_eq!((origin.cause, origin.attempts, rig.delivered().len()), (Cause::Abandoned, 15, 0));

        let stored = rig.stored(span.queue).remove(0);
        rig.providing(rig.owner(span.queue), |state, now, log| {
            state.take_dead_letters((GROUP, span.queue), &stored, true, now, log)
        });
        rig.pass(0);
        assert!(matches!(&rig.contents(QUEUE)[..], [Delivery { origin: None, .. }]));
    }
}

#[test]
fn a_late_commit_after_an_unanswered_check_is_delivered_once() {
    let mut rig = Rig::new();
    let ticket = rig.begin();
    rig.pass(6001);
    assert_eq!(rig.check(), 1);
    rig.pass(60_001);
    rig.resolve(ticket, true).unwrap();
    assert_eq!(rig.check(), 0);
    rig.pass(HOUR_MS);
    assert_eq!((rig.delivered(), rig.check()), (vec!["order".into()], 0));
}
