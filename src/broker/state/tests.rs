use super::*;
use crate::model::{BatchBuilder, Message, MessageId, Name};

/// One shard, and a log whose commits the test decides.
struct Rig {
    state: State,
    pending: Vec<Fact>,
    log: Vec<Fact>,
}

const QUEUE: QueueId = QueueId { topic: TopicId(1), index: 0 };
const GROUP: GroupId = GroupId(2);

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

impl Rig {
    fn new() -> Self {
        let mut rig = Self { state: State::new(0, 1), pending: Vec::new(), log: Vec::new() };
        rig.set(|catalog| catalog.create_topic(name("orders"), 4, false)).unwrap();
        rig.set(|catalog| catalog.create_group(name("billing"))).unwrap();
        rig.commit();
        rig
    }

    fn set(&mut self, decide: impl FnOnce(&Catalog) -> Result<Option<Setting>>) -> Result<()> {
        self.state.change_setting(decide).map(|fact| self.pending.extend(fact))
    }

    fn send_at(&mut self, now: u64, sequence: Sequence, count: usize) -> Result<u64, ErrorCode> {
        let mut batch = BatchBuilder::default();
        (0..count)
            .for_each(|_| batch.push(&Message::new(vec![0; 30_000]), MessageId(0), Timestamp(0)).unwrap());
        let bodies: Vec<_> = Body::split(batch.finish()).collect();
        let log = |fact: &Fact, _| self.pending.push(fact.clone());
        self.state.append(QUEUE, sequence, bodies, Timestamp(now), log).map_err(|error| error.code())
    }

    /// A send with every earlier one of its stream unanswered.
    fn send(&mut self, stream: u64, first: u64, count: usize) -> Result<u64, ErrorCode> {
        self.send_at(0, Sequence { stream, first, unanswered: first as u32 }, count)
    }

    fn progress(&mut self, offset: u64, how: Move) -> Result<bool, ErrorCode> {
        let fact = self.state.move_progress(GROUP, QUEUE, offset, how).map_err(|error| error.code())?;
        Ok(fact.map(|fact| self.pending.push(fact)).is_some())
    }

    fn commit(&mut self) {
        for fact in self.pending.drain(..) {
            let _ = self.state.apply(&fact, self.log.len() as u64, 1);
            self.log.push(fact);
        }
    }

    /// Loses what is pending, and comes back from a checkpoint.
    fn restart_from_checkpoint(&mut self) {
        let (_, saved) = self.state.checkpoint(0, 1000);
        (self.state, self.pending) = (State::new(0, 1), Vec::new());
        self.state.restore(&[saved]);
    }

    fn restart_from_log(&mut self) {
        (self.state, self.pending) = (State::new(0, 1), std::mem::take(&mut self.log));
        self.commit();
    }
}

#[test]
fn readers_see_only_what_is_committed() {
    let mut rig = Rig::new();
    assert_eq!((rig.send(0, 0, 3), rig.send(0, 0, 2)), (Ok(0), Ok(3)));
    assert_eq!(rig.state.end(QUEUE), 0);
    rig.commit();
    assert_eq!(rig.state.end(QUEUE), 5);
}

#[test]
fn a_resend_is_stored_once_across_either_kind_of_restart() {
    for restart in [|_: &mut Rig| (), Rig::restart_from_checkpoint, Rig::restart_from_log] {
        let mut rig = Rig::new();
        let sends = [(7, 0, 5), (8, 0, 1), (7, 5, 3), (7, 8, 1)];
        let offsets = sends.map(|(stream, first, count)| rig.send(stream, first, count));
        assert_eq!(offsets, [Ok(0), Ok(5), Ok(6), Ok(9)]);
        rig.commit();
        restart(&mut rig);
        assert_eq!(sends.map(|(stream, first, count)| rig.send(stream, first, count)), offsets);
        assert!(rig.pending.is_empty());
        assert_eq!(rig.send(7, 9, 1), Ok(10));
    }
}

#[test]
fn a_checkpoint_holds_nothing_that_is_pending() {
    let mut rig = Rig::new();
    rig.send(7, 0, 2).unwrap();
    rig.commit();
    rig.send(7, 2, 2).unwrap();
    rig.progress(1, Move::Forward).unwrap();
    rig.restart_from_checkpoint();
    assert_eq!((rig.state.end(QUEUE), rig.state.progress(GROUP, QUEUE)), (2, None));
    assert_eq!((rig.send(7, 2, 2), rig.pending.len()), (Ok(2), 1));
}

#[test]
fn nothing_overtakes_a_missing_send() {
    let mut rig = Rig::new();
    assert_eq!(rig.send(7, 1, 1), Err(ErrorCode::OutOfSequence));
    assert_eq!(rig.send(7, 0, 1), Ok(0));
    assert_eq!(rig.send(7, 2, 1), Err(ErrorCode::OutOfSequence));
    assert_eq!(rig.send(7, 0, 2), Err(ErrorCode::OutOfSequence));
    assert_eq!(rig.send(7, u64::MAX, 2), Err(ErrorCode::OutOfSequence));
}

#[test]
fn idle_streams_are_forgotten() {
    let mut rig = Rig::new();
    rig.send_at(0, Sequence { stream: 7, ..Sequence::default() }, 1).unwrap();
    rig.send_at(3_600_000, Sequence { stream: 8, ..Sequence::default() }, 1).unwrap();
    rig.commit();
    rig.restart_from_checkpoint();
    assert_eq!((rig.send(7, 1, 1), rig.send(8, 1, 1)), (Err(ErrorCode::OutOfSequence), Ok(2)));
}

#[test]
fn store_times_never_fall() {
    let mut rig = Rig::new();
    rig.send_at(500, Sequence::default(), 1).unwrap();
    rig.commit();
    rig.restart_from_checkpoint();
    rig.send_at(100, Sequence::default(), 1).unwrap();
    assert!(matches!(rig.pending[..], [Fact::Messages(Stamp { stored_at: Timestamp(500), .. })]));
}

#[test]
fn progress_is_logged_only_when_it_changes() {
    let mut rig = Rig::new();
    rig.send(0, 0, 4).unwrap();
    assert_eq!(rig.progress(1, Move::Forward), Err(ErrorCode::Invalid));
    rig.commit();
    assert_eq!(rig.progress(3, Move::Forward), Ok(true));
    let unchanged = [(3, Move::Forward), (2, Move::Forward), (0, Move::First), (3, Move::Anywhere)];
    assert_eq!(unchanged.map(|(offset, how)| rig.progress(offset, how)), [Ok(false); 4]);
    assert_eq!(rig.progress(1, Move::Anywhere), Ok(true));
    rig.commit();
    assert_eq!(rig.state.progress(GROUP, QUEUE), Some(1));
}

#[test]
fn a_topic_made_again_owes_nothing_to_the_old_one() {
    let mut rig = Rig::new();
    rig.send(0, 0, 2).unwrap();
    rig.commit();
    rig.set(|_| Ok(Some(Setting::TopicDeleted(QUEUE.topic)))).unwrap();
    rig.set(|catalog| catalog.create_topic(name("orders"), 4, false)).unwrap();
    rig.progress(2, Move::Forward).unwrap();
    rig.send(0, 0, 1).unwrap();
    rig.commit();
    rig.restart_from_log();
    let new = rig.state.catalog().topic(&name("orders")).unwrap().id;
    assert_eq!((new, rig.state.progress_of(GROUP).count()), (TopicId(3), 0));
    assert_eq!(rig.send(0, 0, 1), Err(ErrorCode::UnknownTopic));
}

#[test]
fn settings_are_decided_against_pending_ones() {
    let mut rig = Rig::new();
    rig.set(|catalog| catalog.create_topic(name("new"), 1, false)).unwrap();
    let again = rig.set(|catalog| catalog.create_topic(name("new"), 1, false));
    assert_eq!(again.unwrap_err().code(), ErrorCode::TopicExists);
    assert!(rig.state.catalog().topic(&name("new")).is_err());
}
