//! `OffsetConsumer` as a member of a group.

use super::{sorted, start, store_numbers, store_tags, wait_until_drained};
use crate::support::{next_text, read_all, receive, text, wait_for, wait_until};
use ringmq::client::blocking::{Client, OffsetConsumer};
use ringmq::model::{ErrorCode, Filter, Lookup, Start};
use std::{task::Poll, time::Duration};

const BRIEFLY: Duration = Duration::from_millis(20);

fn join(client: &Client) -> OffsetConsumer {
    client.consumer("t").group("g").by_offset().unwrap()
}

/// Waits until the members of `g` have these numbers of queues.
#[track_caller]
fn wait_for_shares(client: &Client, shares: &[usize]) {
    let members = || client.group("g").unwrap().topics.remove(0).members;
    wait_until("the assignment", || sorted(members().iter().map(|it| it.queues.len())) == shares);
}

/// Reads and finishes `count` numbers, from whichever members have them.
fn read(members: &mut [OffsetConsumer], count: usize) -> Vec<Vec<u32>> {
    let mut numbers = vec![Vec::new(); members.len()];
    wait_until("the messages", || {
        for (member, numbers) in members.iter_mut().zip(&mut numbers) {
            while let Poll::Ready(Some(message)) = member.receive_timeout(BRIEFLY).unwrap() {
                numbers.push(text(&message).parse().unwrap());
                member.finish(message.progress());
            }
        }
        numbers.iter().map(Vec::len).sum::<usize>() >= count
    });
    numbers
}

#[test]
fn members_share_the_queues_and_hand_them_over_without_repeats() {
    let (_broker, client) = start();
    store_numbers(&client, 0..40);
    let mut members = vec![join(&client)];
    assert_eq!(sorted(read(&mut members, 40).concat()), Vec::from_iter(0..40));
    members.push(join(&client));
    wait_for_shares(&client, &[2, 2]);
    store_numbers(&client, 40..80);
    let shares = read(&mut members, 40);
    assert_eq!((shares[0].len(), sorted(shares.concat())), (20, Vec::from_iter(40..80)));
    members.remove(0).close().unwrap();
    store_numbers(&client, 80..120);
    assert_eq!(sorted(read(&mut members, 40).concat()), Vec::from_iter(80..120));
    wait_until_drained(&client);
}

#[test]
fn a_revoked_queue_waits_for_the_commit_of_what_was_handed_out() {
    let (_broker, client) = start();
    store_numbers(&client, 0..4);
    let mut first = join(&client);
    (0..4).for_each(|_| _ = next_text(&mut first));
    let mut second = join(&client);
    assert!(second.receive_timeout(10 * BRIEFLY).unwrap().is_pending());
    assert_eq!(first.commit(), Ok(true));
    wait_for_shares(&client, &[2, 2]);
    store_numbers(&client, 4..8);
    assert_eq!(sorted(read(&mut [first, second], 4).concat()), [4, 5, 6, 7]);
}

#[test]
fn members_keep_their_queues_and_places_across_a_kill() {
    let (mut broker, client) = start();
    let mut members = [join(&client), join(&client)];
    wait_for_shares(&client, &[2, 2]);
    store_numbers(&client, 0..8);
    read(&mut members, 8);
    wait_until_drained(&client);
    broker.restart();
    wait_for_shares(&client, &[2, 2]);
    store_numbers(&client, 8..16);
    assert_eq!(sorted(read(&mut members, 8).concat()), Vec::from_iter(8..16));
}

#[test]
fn a_reset_fences_the_commit_and_the_member_starts_again() {
    let (broker, client) = start();
    broker.store("t", 0, &["a"]);
    let mut member = join(&client);
    assert_eq!(next_text(&mut member), "a");
    client.reset_group("g", "t", Start::Beginning).unwrap();
    assert_eq!((member.commit(), client.group("g").unwrap().lag()), (Ok(false), 1));
    assert_eq!(next_text(&mut member), "a");
    member.commit().unwrap();
    assert_eq!(client.group("g").unwrap().lag(), 0);
}

#[test]
fn a_reset_to_a_time_or_an_offset_moves_a_live_member_and_outlasts_a_kill() {
    let (mut broker, client) = start();
    let stored_at = |offset| {
        let lookup = Lookup::Offset { topic: "t".parse().unwrap(), queue: 0, offset };
        client.find_messages(lookup, 1).unwrap()[0].stored_at
    };
    broker.store("t", 0, &["0"]);
    let mut newest = 0;
    wait_until("a message with a later time", || {
        newest += 1;
        broker.store("t", 0, &[&newest.to_string()]);
        stored_at(newest) > stored_at(0)
    });
    let mut members = [join(&client)];
    read(&mut members, newest as usize + 1);
    wait_until_drained(&client);
    client.reset_group("g", "t", Start::Time(stored_at(newest))).unwrap();
    assert_eq!(read(&mut members, 1), [[newest as u32]]);
    wait_until_drained(&client);

    drop(members);
    client.reset_group("g", "t", Start::Offset(1)).unwrap();
    broker.restart();
    assert_eq!(client.group("g").unwrap().lag(), newest);
}

#[test]
fn a_paused_member_hands_out_nothing_until_it_is_resumed() {
    let (broker, client) = start();
    broker.store("t", 0, &["a"]);
    client.pause_group("g").unwrap();
    let mut member = join(&client);
    assert!(member.receive_timeout(10 * BRIEFLY).unwrap().is_pending());
    client.resume_group("g").unwrap();
    assert_eq!(next_text(&mut member), "a");
}

#[test]
fn progress_passes_what_the_filter_skips_but_not_what_is_unfinished() {
    let (_broker, client) = start();
    let builder = client.consumer("t").filter(Filter::tags("A").unwrap());
    store_tags(&client, &["B", "A", "B", "A", "B"]);
    assert_eq!(Vec::from_iter(read_all(builder.clone()).iter().map(|it| it.offset())), [1, 3]);
    let mut member = builder.group("g").by_offset().unwrap();
    let [first, second] = [(); 2].map(|()| receive(&mut member).unwrap().unwrap());
    let offset = || client.group("g").unwrap().queues[0].offset;
    member.commit_offsets(&[first.progress()]).unwrap();
    assert_eq!(offset(), 2);
    member.commit_offsets(&[second.progress()]).unwrap();
    assert_eq!(offset(), 5);
    store_tags(&client, &["B"]);
    wait_until("the skip", || member.receive_timeout(BRIEFLY).unwrap().is_pending() && offset() == 6);
}

#[test]
fn a_wider_filter_takes_over_and_misses_nothing_from_then_on() {
    let (_broker, client) = start();
    let open =
        |tags| client.consumer("t").group("g").filter(Filter::tags(tags).unwrap()).by_offset().unwrap();
    let mut narrow = open("A");
    assert!(narrow.receive_timeout(BRIEFLY).unwrap().is_pending());
    let mut wide = open("A || B");
    store_tags(&client, &["B", "B"]);
    assert_eq!(wait_for("the refusal", || narrow.receive_timeout(BRIEFLY).err()).code(), ErrorCode::Conflict);
    narrow.close().unwrap();
    assert_eq!([next_text(&mut wide), next_text(&mut wide)], ["B", "B"]);
}

#[test]
fn each_broadcast_member_gets_everything_once_across_a_kill_and_growth() {
    let (mut broker, client) = start();
    broker.store("t", 0, &["99"]);
    let open = || client.consumer("t").group("g").start(Start::End).broadcast().unwrap();
    let mut members = [open(), open()];
    store_numbers(&client, 0..4);
    assert_eq!(Vec::from_iter(read(&mut members, 8).into_iter().map(sorted)), [[0, 1, 2, 3]; 2]);
    broker.restart();
    wait_until("growth", || client.grow_topic("t", 6).is_ok());
    broker.store("t", 5, &["4"]);
    assert_eq!(read(&mut members, 2), [[4]; 2]);
    assert_eq!(members[0].commit().unwrap_err().code(), ErrorCode::Invalid);
}
