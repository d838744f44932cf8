//! Sends, resends, offsets and settings.

use super::*;

const FORWARD: Move = Move::Forward { member: MemberId(0), resets: 0 };

impl Rig {
    /// A send of several records, with every earlier one of its stream unanswered.
    fn send_in(&mut self, stream: u64, first: u64, count: usize) -> Result<u64, ErrorCode> {
        let sequence = Sequence { stream, first, unanswered: first as u32 };
        let placed = self.try_send(sequence, When::Now, &vec![Message::new(vec![0; 30_000]); count]);
        placed.map(|placed| if let Placed::Offset(offset) = placed { offset } else { panic!("{placed:?}") })
    }

    /// Returns whether the move was logged.
    fn move_to(&mut self, offset: u64, how: Move) -> Result<bool, ErrorCode> {
        let before = self.log.len();
        let moved =
            self.decide(self.owner(QUEUE), |state, _, log| state.move_group(GROUP, QUEUE, offset, how, log));
        moved.map(|()| self.log.len() > before).map_err(|error| error.code())
    }

    fn send_once(&mut self, first: u64, key: &str) -> Result<Placed, ErrorCode> {
        self.try_send(
            Sequence { stream: 7, first, unanswered: first as u32 },
            When::Now,
            &[Message::new("").idempotency_key(key)],
        )
    }
}

#[test]
fn readers_see_only_what_is_committed() {
    let mut rig = Rig::new();
    assert_eq!((rig.send_in(0, 0, 3), rig.send_in(0, 0, 2)), (Ok(0), Ok(3)));
    assert_eq!(rig.state().end(QUEUE), 0);
    rig.commit();
    assert_eq!(rig.state().end(QUEUE), 5);
}

#[test]
fn a_resend_is_stored_once_across_any_restart() {
    for restart in RESTARTS.into_iter().chain([(|_| ()) as fn(&mut Rig)]) {
        let mut rig = Rig::new();
        let sends = [(7, 0, 5), (8, 0, 1), (7, 5, 3), (7, 8, 1)];
        let offsets = sends.map(|(stream, first, count)| rig.send_in(stream, first, count));
        assert_eq!(offsets, [Ok(0), Ok(5), Ok(6), Ok(9)]);
        let timer = |rig: &mut Rig| {
            rig.try_send(Sequence { stream: 7, first: 9, unanswered: 9 }, When::After(5), &[Message::new("")])
        };
        let ticket = timer(&mut rig);
        assert_eq!(timer(&mut rig), ticket, "while the first is pending");
        restart(&mut rig);
        assert_eq!(sends.map(|(stream, first, count)| rig.send_in(stream, first, count)), offsets);
        assert_eq!((timer(&mut rig), rig.pending()), (ticket, 0));
        assert_eq!(rig.send_in(7, 10, 1), Ok(10));
    }
}

#[test]
fn a_checkpoint_holds_nothing_that_is_pending() {
    let mut rig = Rig::new();
    rig.send_in(7, 0, 2).unwrap();
    rig.commit();
    rig.send_in(7, 2, 2).unwrap();
    rig.send_once(4, "paid").unwrap();
    rig.move_to(1, FORWARD).unwrap();
    rig.restart_from_checkpoint(3);
    assert_eq!((rig.state().end(QUEUE), rig.state().place(GROUP, QUEUE)), (2, None));
    assert_eq!((rig.send_in(7, 2, 2), rig.pending()), (Ok(2), 1));
    assert_eq!(rig.send_once(4, "paid"), Ok(Placed::Offset(4)));
}

#[test]
fn nothing_overtakes_a_missing_send() {
    let mut rig = Rig::new();
    assert_eq!(rig.send_in(7, 1, 1), Err(ErrorCode::OutOfSequence));
    assert_eq!(rig.send_in(7, 0, 1), Ok(0));
    assert_eq!(rig.send_in(7, 2, 1), Err(ErrorCode::OutOfSequence));
    assert_eq!(rig.send_in(7, 0, 2), Err(ErrorCode::OutOfSequence));
    assert_eq!(rig.send_in(7, u64::MAX, 2), Err(ErrorCode::OutOfSequence));
}

#[test]
fn idle_streams_are_forgotten_and_a_clock_step_idles_none() {
    for (steady_ms, resumed) in [(3_600_000, Err(ErrorCode::OutOfSequence)), (0, Ok(2))] {
        let mut rig = Rig::new();
        rig.send_in(7, 0, 1).unwrap();
        rig.now = Now { wall: rig.now.wall.after(3_600_000), steady: rig.now.steady.after(steady_ms) };
        rig.send_in(8, 0, 1).unwrap();
        rig.commit();
        rig.restart_from_checkpoint(3);
        assert_eq!(rig.send_in(7, 1, 1), resumed);
        assert!(rig.send_in(8, 1, 1).is_ok());
    }
}

#[test]
fn store_times_never_fall() {
    let (mut rig, start) = (Rig::new(), Rig::new().now.wall);
    rig.send(&["a"]);
    rig.now.wall.0 -= 400;
    rig.restart_from_checkpoint(3);
    rig.send(&["b"]);
    assert_eq!(Vec::from_iter(rig.stored(QUEUE).iter().map(|it| it.stored_at)), [start; 2]);
}

#[test]
fn an_idempotency_key_holds_for_its_window_across_any_restart() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        assert_eq!(
            [rig.send_once(0, "a"), rig.send_once(1, "a")],
            [Ok(Placed::Offset(0)), Ok(Placed::Duplicate)]
        );
        rig.pass(599_999);
        restart(&mut rig);
        restart(&mut rig);
        let again =
            [rig.send_once(0, "a"), rig.send_once(1, "a"), rig.send_once(2, "a"), rig.send_once(3, "b")];
        assert_eq!(
            again,
            [Placed::Offset(0), Placed::Duplicate, Placed::Duplicate, Placed::Offset(1)].map(Ok)
        );
        rig.pass(1);
        assert_eq!(rig.send_once(4, "a"), Ok(Placed::Offset(2)));
    }
}

#[test]
fn past_the_limit_new_keys_are_refused_until_old_ones_expire() {
    let mut rig = Rig::new();
    (0..3).for_each(|first| _ = rig.send_once(first, &first.to_string()).unwrap());
    assert_eq!(
        [rig.send_once(3, "new"), rig.send_once(3, "1")],
        [Err(ErrorCode::Full), Ok(Placed::Duplicate)]
    );
    rig.pass(600_000);
    assert_eq!(rig.send_once(4, "new"), Ok(Placed::Offset(3)));
}

#[test]
fn progress_is_logged_only_when_it_changes() {
    let mut rig = Rig::new();
    rig.send_in(0, 0, 4).unwrap();
    assert_eq!(rig.move_to(1, FORWARD), Err(ErrorCode::Invalid));
    rig.commit();
    assert_eq!(rig.move_to(3, FORWARD), Ok(true));
    assert_eq!(
        [(3, FORWARD), (2, FORWARD), (4, Move::First)].map(|(offset, how)| rig.move_to(offset, how)),
        [Ok(false); 3]
    );
    assert_eq!(rig.move_to(1, Move::Reset), Ok(true));
    rig.commit();
    assert_eq!(rig.state().place(GROUP, QUEUE).map(|place| (place.offset, place.resets)), Some((1, 1)));
}

#[test]
fn a_commit_is_fenced_by_a_new_assignee_and_by_a_reset() {
    let mut rig = Rig::new();
    rig.send(&["a", "b", "c"]);
    let by = |member, resets| Move::Forward { member: MemberId(member), resets };
    rig.decide(rig.owner(QUEUE), |state, _, _| state.assign(GROUP, QUEUE, Some(MemberId(2)))).unwrap();
    assert_eq!([rig.move_to(1, by(1, 0)), rig.move_to(1, by(2, 0))], [Err(ErrorCode::Fenced), Ok(true)]);
    rig.move_to(0, Move::Reset).unwrap();
    assert_eq!([rig.move_to(3, by(2, 0)), rig.move_to(2, by(2, 1))], [Err(ErrorCode::Fenced), Ok(true)]);
    rig.set(|catalog| catalog.subscribe(GROUP, &name("orders"), Some(&Filter::tags("a").unwrap()))).unwrap();
    rig.commit();
    assert_eq!(rig.move_to(3, by(2, 1)), Err(ErrorCode::Fenced), "after its filter was replaced");
}

#[test]
fn a_topic_made_again_owes_nothing_to_the_old_one() {
    let mut rig = Rig::new();
    rig.send(&["a", "b"]);
    rig.park("timer", When::After(50));
    rig.set(|_| Ok(Some(Setting::TopicDeleted(TOPIC)))).unwrap();
    rig.set(|catalog| catalog.create_topic(name("orders"), 1, false)).unwrap();
    rig.move_to(2, FORWARD).unwrap();
    rig.try_send(Sequence::default(), When::After(50), &[Message::new("late")]).unwrap();
    rig.commit();
    for restart in RESTARTS {
        restart(&mut rig);
        rig.pass(100);
        let new = QueueId { topic: rig.state().catalog().topic(&name("orders")).unwrap().id, index: 0 };
        assert_eq!(rig.shards[rig.owner(new)].backlog(GROUP, new), Backlog::default());
        assert_eq!((new.topic, rig.state().parked_counts().timers), (TopicId(3), 0));
        assert_eq!(rig.send_in(0, 0, 1), Err(ErrorCode::UnknownTopic));
    }
}

#[test]
fn settings_are_decided_against_pending_ones() {
    let mut rig = Rig::new();
    rig.set(|catalog| catalog.create_topic(name("new"), 1, false)).unwrap();
    let again = rig.set(|catalog| catalog.create_topic(name("new"), 1, false));
    assert_eq!(again.unwrap_err().code(), ErrorCode::TopicExists);
    assert!(rig.state().catalog().topic(&name("new")).is_err());
}

#[test]
fn topics_stop_at_what_memory_allows_until_one_is_deleted() {
    let mut rig = Rig::new();
    let create =
        |rig: &mut Rig, topic: &str| rig.set(|catalog| catalog.create_topic(name(topic), 4096, false));
    create(&mut rig, "large").unwrap();
    assert_eq!(create(&mut rig, "more").unwrap_err().code(), ErrorCode::Full);
    let dead_letters = Need::Queues { topic: name("%DLQ%billing"), count: 1 };
    rig.set(|catalog| catalog.provide(dead_letters)).unwrap();
    rig.set(|catalog| Ok(Some(Setting::TopicDeleted(catalog.topic(&name("large"))?.id)))).unwrap();
    create(&mut rig, "more").unwrap();
}
