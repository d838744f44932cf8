//! A shard's saved state, which is what a checkpoint and a snapshot hold.

use super::records::SEGMENT;
use crate::broker::{Holdings, Now, Rules, State, is_readable};
use crate::model::codec::{Encode, Reader};
use crate::model::{GroupId, GroupSettings, Name, QueueId, Sequence, Timestamp, Topic, TopicId};
use crate::store::checkpoint::Part;
use crate::store::fact::{
    Contents, Fact, Finished, Group, Listing, Once, Parking, Setting, Source, Stamp, Wait,
};
use crate::store::{index::RunId, record::Spot};

const NOW: Now = Now { wall: Timestamp(1000), steady: Timestamp(1000) };

fn empty_state() -> State {
    let rules = Rules {
        delay_levels_ms: vec![1000],
        retry_wait_ms: None,
        timer_ms_max: 1000,
        transaction_timeout_ms: 1000,
        check_interval_ms: 1000,
        checks_max: 1,
        retention_ms: 1000,
        transactions_max: 100,
        streams_max: 100,
        idempotency_keys_max: 100,
        catalog_bytes_max: 1 << 20,
    };
    State::new(0, 1, rules, NOW.wall)
}

pub fn saved_state(input: &[u8]) -> Option<()> {
    let parts = [Reader::new(input).read::<Part>().ok().filter(is_readable)?];
    Holdings::of(&parts, NOW.wall);
    empty_state().restore(&parts, SEGMENT.end());
    Some(())
}

/// A topic with messages, a group that has finished some, and an open transaction.
fn facts() -> [Fact; 5] {
    let (topic, group, name) = (TopicId(1), GroupId(2), "name".parse::<Name>().unwrap());
    let queue = QueueId { topic, index: 0 };
    let contents = |stream| Contents {
        queue,
        count: 5,
        stored_at: NOW.wall,
        sequence: Sequence { stream, first: 0, unanswered: 0 },
        keys: Default::default(),
        once: Some(Once { hash: (stream, 0), until: NOW.wall.after(1000) }),
    };
    let listing =
        Listing { topic: name.clone(), first_id: topic, first_queues: 1, filter: Default::default() };
    let (settings, topics, dead_letter_topics) = (GroupSettings::default(), vec![listing], Vec::new());
    let (due, wait, source) = (NOW.due_after(1000), Wait::TRANSACTION, Source::Producer);
    [
        Fact::Setting(Setting::Topic(Topic::new(topic, name.clone(), 1))),
        Fact::Setting(Setting::Group(Group {
            id: group,
            name: name.clone(),
            settings,
            topics,
            dead_letter_topics,
        })),
        Fact::Messages(Stamp { contents: contents(1), first_offset: 0, tags: 0, releases: Vec::new() }),
        Fact::Finished(Finished { group, queue, offsets: [0..1, 2..4].into_iter().collect() }),
        Fact::Parked(Parking { contents: contents(2), due, wait, producers: Some(name), source }),
    ]
}

/// As a checkpoint has it, and as a snapshot does.
pub fn saved_states() -> Vec<Vec<u8>> {
    let mut state = empty_state();
    for (number, fact) in (0..).zip(facts()) {
        _ = state.apply(&fact, Spot { position: SEGMENT.first_frame() + 200 * number, size: 200 });
    }
    let (_, part) = state.checkpoint(RunId::default(), SEGMENT.end(), NOW);
    vec![part.encoded().into(), Part { state: part.state, ..Part::default() }.encoded().into()]
}
