//! The property tests: each harness on mutations of its examples. `PROPTEST_CASES` sets how many.

use super::{TARGETS, Target, allocation_limit};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, TestError, TestRunner};
use proptest::{collection::vec, prop_oneof};
use std::cell::Cell;

/// The extremes of lengths and counts, in either byte order, and what has a meaning in text.
const TOKENS: &[&[u8]] = &[
    b"\0",
    b"\x01",
    b"\x02",
    b"\xff\xff",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\x10\0\0\x10",
    &[0xff; 8],
    &[0; 8],
    b"\"",
    b"'",
    b"\\",
    b"(",
    b"[",
    b"{",
    b"|",
    b"-",
    b":",
    b" ",
    b"9",
    b"1e999",
    b"\xc3\xbc",
    b"\xe2\x80\x83",
];

#[derive(Clone, Debug)]
enum Edit {
    Overwrite(Vec<u8>),
    Insert(Vec<u8>),
    Remove(usize),
    Cut,
    /// Repeats a few bytes many times, for long lists and deep nesting.
    Repeat(usize, usize),
}

fn edit() -> impl Strategy<Value = Edit> {
    let bytes = || prop_oneof![vec(any::<u8>(), 1..3), select(TOKENS).prop_map(Vec::from)];
    prop_oneof![
        8 => bytes().prop_map(Edit::Overwrite),
        2 => bytes().prop_map(Edit::Insert),
        2 => (1..9_usize).prop_map(Edit::Remove),
        1 => Just(Edit::Cut),
        1 => (1..9_usize, 1..300_usize).prop_map(|(length, times)| Edit::Repeat(length, times)),
    ]
}

fn apply(mut bytes: Vec<u8>, (place, edit): (Index, Edit)) -> Vec<u8> {
    let at = place.index(bytes.len() + 1);
    let rest = bytes.len() - at;
    let (removed, added) = match edit {
        Edit::Overwrite(added) => (added.len(), added),
        Edit::Insert(added) => (0, added),
        Edit::Remove(length) => (length, Vec::new()),
        Edit::Cut => (rest, Vec::new()),
        Edit::Repeat(length, times) => (0, bytes[at..at + length.min(rest)].repeat(times)),
    };
    bytes.splice(at..at + removed.min(rest), added);
    bytes
}

pub fn check(target: &Target) {
    let examples = (target.examples)();
    for example in &examples {
        assert!((target.harness)(example).is_some(), "an example is refused: {}", example.escape_ascii());
    }
    let inputs = (select(examples.clone()), vec((any::<Index>(), edit()), 1..3))
        .prop_map(|(example, edits)| edits.into_iter().fold(example, apply));
    let passed_mutations = Cell::new(0);
    let run = |input: Vec<u8>| {
        let mut is_accepted = false;
        let used = allocation_counter::measure(|| is_accepted = (target.harness)(&input).is_some());
        prop_assert!(used.bytes_max <= allocation_limit(&input), "it allocated {} bytes", used.bytes_max);
        passed_mutations.set(passed_mutations.get() + u32::from(is_accepted && !examples.contains(&input)));
        Ok(())
    };
    // A failure prints its input, and the default seed is new each time.
    let config = Config { failure_persistence: None, ..Config::default() };
    TestRunner::new(config).run(&inputs, run).unwrap_or_else(|failure| match failure {
        TestError::Fail(why, input) => panic!("{why}, for b\"{}\"", input.escape_ascii()),
        TestError::Abort(why) => panic!("{why}"),
    });
    assert!(passed_mutations.get() > 0, "no mutation got past the first checks");
}

#[test]
fn every_harness_is_a_fuzz_target() {
    let manifest = include_str!("../../fuzz/Cargo.toml");
    for Target { name, .. } in TARGETS {
        assert!(manifest.contains(&format!("fuzz_targets/{name}.rs")), "{name}");
    }
}
