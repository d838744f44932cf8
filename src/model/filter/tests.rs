use super::*;
use crate::model::limits::FILTER_DEPTH_MAX;
use crate::model::{BatchBuilder, Message, MessageId, Timestamp};

fn selects(filter: &Filter, message: &Message) -> bool {
    let mut builder = BatchBuilder::default();
    builder.push(message, MessageId(1), Timestamp(0)).unwrap();
    filter.selects(&builder.finish().iter().next().unwrap())
}

fn tags(expression: &str) -> Filter {
    Filter::tags(expression).unwrap()
}

fn sql(condition: &str) -> Filter {
    Filter::sql(condition).unwrap_or_else(|error| panic!("{condition}: {error}"))
}

fn order() -> Message {
    let properties = [
        ("region", "eu-west"),
        ("n", "5"),
        ("price", "10.25"),
        ("debt", "-3"),
        ("id", "9007199254740993"),
        ("top", "18446744073709551615"),
        ("rush", "True"),
        ("name", "O'Brien"),
        ("empty", ""),
        ("nan", "NaN"),
        ("trace-id", "t1"),
        ("http.path", "/pay"),
        ("größe", "groß"),
        ("n", "6"),
    ];
    let message = Message::new("body").tag("paid").key("order-17").key("user-4");
    properties.into_iter().fold(message, |message, (name, value)| message.property(name, value))
}

/// A condition is unknown if neither it nor its negation selects.
#[track_caller]
fn assert_truth(message: &Message, truth: Option<bool>, conditions: &[&str]) {
    for condition in conditions {
        let found = [sql(condition), sql(&format!("NOT ({condition})"))].map(|it| selects(&it, message));
        assert_eq!(found, [truth == Some(true), truth == Some(false)], "{condition}");
    }
}

#[test]
fn tags_select_any_that_they_name_exactly() {
    let filter = tags(" shipped||paid || paid");
    let tagged = |tag| selects(&filter, &Message::new("").tag(tag));
    assert_eq!(["paid", "shipped", "Paid", "pai", ""].map(tagged), [true, true, false, false, false]);
    assert!(!selects(&filter, &Message::new("")));
    assert_eq!(filter.to_string(), "paid || shipped");
    assert!(["", " * "].map(tags).iter().all(|all| all.is_all() && selects(all, &Message::new(""))));
}

#[test]
fn a_missing_tag_is_refused_with_its_position() {
    for (expression, position) in [("|| A", 1), ("A ||", 5), ("é || * || B", 5), ("A||B||||C", 7)] {
        let error = Filter::tags(expression).unwrap_err();
        assert_eq!(error.code(), ErrorCode::Invalid);
        assert!(error.to_string().contains(&format!("position {position},")), "{expression}: {error}");
    }
}

#[test]
fn only_tags_rule_out_messages_by_their_bits() {
    let (filter, bits) = (tags("A || B"), tag_bit("A") | tag_bit("B"));
    assert!(filter.may_select(tag_bit("A")) && filter.may_select(tag_bit("B")));
    assert!(!filter.may_select(!bits));
    assert!(Filter::default().may_select(0) && sql("TAGS IS NULL").may_select(0));
}

#[test]
fn a_filter_covers_only_what_it_is_known_to() {
    let filters = [tags("*"), tags("A || B"), tags("A"), tags("C"), sql("n > 1"), sql("n > 2")];
    for (row, wide) in filters.iter().enumerate() {
        for (column, narrow) in filters.iter().enumerate() {
            let covers = row == 0 || row == column || (row, column) == (1, 2);
            assert_eq!(wide.covers(narrow), covers, "{wide} over {narrow}");
        }
    }
    assert!(sql(" n > 1 ").covers(&sql("n > 1")) && tags("B||A").covers(&tags("A || B")));
}

#[test]
fn filters_survive_the_wire() {
    for filter in [tags("*"), tags("paid || B"), sql("name = 'O''Brien' -- why\n")] {
        let decoded: Filter = Reader::new(&filter.encoded()).read().unwrap();
        assert!(decoded == filter && selects(&decoded, &order()), "{filter}");
    }
}

#[test]
fn numbers_compare_by_value() {
    let holding = [
        "n = 5 AND n = 5.0 AND n = 5L AND n = +.5e1 AND n = 50E-1 AND n = 5.",
        "n <> 6 AND n != 4 AND n <= 5 AND n >= 5 AND n < 10 AND 4 < n",
        "price > 5 AND price < 11 AND price = 10.250 AND price > n",
        "debt = -3 AND debt < -2.5 AND debt > - 4 AND 0 = -0.0",
        "id = 9007199254740993 AND id > 9007199254740992 AND id > 9007199254740992.0",
        "top > 18446744073709551614 AND top < 18446744073709551616.0 AND top < 1e300",
        "n BETWEEN 5 AND 5 AND price BETWEEN n AND 11 AND n NOT BETWEEN 6 AND 7",
        "n IN (7, 5.0, -1) AND price IN ('x', 10.25) AND id NOT IN (9007199254740992)",
    ];
    assert_truth(&order(), Some(true), &holding);
    let failing =
        ["n < 5", "n > 5", "price = 10", "n = '5.0'", "n BETWEEN 1 AND 4.9", "n IN (4, 6)", "n = 6"];
    assert_truth(&order(), Some(false), &failing);
}

#[test]
fn text_compares_exactly() {
    let holding = [
        "region = 'eu-west' AND region <> 'EU-WEST' AND name = 'O''Brien' AND empty = ''",
        "region IN ('us', 'eu-west', 'ap') AND region NOT IN ('eu')",
        "region CONTAINS 'u-w' AND region STARTSWITH 'eu' AND region ENDSWITH 'west'",
        "region NOT CONTAINS 'x' AND region NOT STARTSWITH 'west' AND region NOT ENDSWITH 'eu'",
        "\"trace-id\" = 't1' AND http.path = '/pay' AND größe ENDSWITH 'ß'",
        "rush AND rush = TRUE AND rush <> false AND (n > 1) = TRUE",
        "empty IS NOT NULL AND Region IS NULL AND \"and\" IS NULL",
    ];
    assert_truth(&order(), Some(true), &holding);
    assert_truth(
        &order(),
        Some(false),
        &["region = name", "region CONTAINS 'EU'", "region IS NULL", "NOT rush"],
    );
}

#[test]
fn what_is_missing_or_unreadable_is_unknown() {
    let tests = ["= 1", "<> 'a'", "> 4", "= n", "NOT IN ('a')", "NOT BETWEEN 1 AND 2", "NOT CONTAINS ''", ""];
    tests.iter().for_each(|test| assert_truth(&order(), None, &[&format!("gone {test}")]));
    let unreadable =
        ["region > 1", "region <> 1", "empty = 0", "nan <> 1", "region = TRUE", "n", "region IN (1)"];
    assert_truth(&order(), None, &unreadable);
    assert_truth(&order(), None, &["n BETWEEN 1 AND gone"]);
    assert_truth(&order(), Some(false), &["n BETWEEN 6 AND gone"]);
}

#[test]
fn logic_has_three_values() {
    // In this order, AND yields the lesser of its sides and OR the greater.
    let values = [("FALSE", Some(false)), ("NULL", None), ("TRUE", Some(true))];
    for (left, right) in (0..3).flat_map(|left| (0..3).map(move |right| (left, right))) {
        for (joint, result) in [("AND", left.min(right)), ("OR", left.max(right))] {
            assert_truth(
                &order(),
                values[result].1,
                &[&format!("{} {joint} {}", values[left].0, values[right].0)],
            );
        }
    }
}

#[test]
fn not_binds_before_and_and_that_before_or_in_any_case() {
    let holding = [
        "TRUE or TRUE and FALSE",
        "not n = 6",
        "Not FALSE Or TRUE",
        "(n)>=5/* five */and\n\tgone is null -- never set\n and n between 1 and 9",
    ];
    assert_truth(&order(), Some(true), &holding);
    assert_truth(&order(), Some(false), &["(TRUE OR TRUE) AND FALSE", "NOT FALSE AND FALSE"]);
}

#[test]
fn the_tag_and_the_keys_are_properties() {
    assert_truth(
        &order(),
        Some(true),
        &["TAGS IN ('paid', 'B')", "KEYS = 'order-17 user-4'", "tags IS NULL"],
    );
    assert_truth(&Message::new("").key("7"), Some(true), &["KEYS = '7' AND KEYS > 6 AND TAGS IS NULL"]);
    assert_truth(&Message::new(""), None, &["TAGS <> 'paid'", "KEYS CONTAINS ''"]);
}

#[test]
fn a_bad_condition_is_refused_with_its_position_and_what_was_expected() {
    for (condition, position, expected) in [
        ("", 1, "a property, a value or `(`, found the end"),
        ("  a >", 6, "a property, a value or `(`, found the end"),
        ("é == 1", 4, "a property, a value or `(`, found `=`"),
        ("a = 1 AND or", 11, "a property, a value or `(`, found `or`"),
        ("a = 1 && b = 2", 7, "an operator or the end, found `&`"),
        ("a LIKE 'x%'", 3, "an operator or the end, found `LIKE`"),
        ("(a = 1", 7, "`)`, found the end"),
        ("a = 'x''", 5, "a second `'`"),
        ("a /* b", 3, "`*/`"),
        ("a = 1x", 5, "a number, found `1x`"),
        ("a = 1e999", 5, "a number"),
        ("a = -b", 6, "a number"),
        ("a > 'x'", 5, "a number or a property"),
        ("1 = 'x'", 5, "a number or a property"),
        ("a = NULL", 5, "a value: nothing equals NULL"),
        ("a IS 1", 6, "`NULL`"),
        ("a NOT = 1", 7, "BETWEEN, IN,"),
        ("a BETWEEN 1 OR 2", 13, "`AND`"),
        ("a BETWEEN 2 AND 1", 17, "an upper end"),
        ("a IN 'x'", 6, "`(`"),
        ("a IN ('x' 'y')", 11, "`,` or `)`"),
        ("a IN ('x', b)", 12, "text in single quotes, or a number"),
        ("1 IN (1)", 1, "a property"),
        ("a CONTAINS 1", 12, "text in single quotes"),
        ("a OR 'x'", 6, "a condition"),
        ("5", 1, "a condition"),
    ] {
        let error = Filter::sql(condition).unwrap_err();
        assert_eq!(error.code(), ErrorCode::Invalid);
        let wanted = format!("at position {position}: expected {expected}");
        assert!(error.to_string().contains(&wanted), "{condition}: {error}");
    }
}

#[test]
fn nesting_and_length_are_bounded_but_chains_are_not() {
    for (opening, closing) in [("(", ")"), ("NOT ", ""), ("(rush AND ", ")")] {
        let nest = |depth| format!("{}rush{}", opening.repeat(depth), closing.repeat(depth));
        assert!(selects(&sql(&nest(FILTER_DEPTH_MAX)), &order()));
        let error = Filter::sql(&nest(FILTER_DEPTH_MAX + 1)).unwrap_err().to_string();
        let position = opening.len() * FILTER_DEPTH_MAX + 1;
        assert!(error.contains(&format!("position {position}: expected at most 64 levels")), "{error}");
    }
    let chain = |links| "(a)OR".repeat(links) + " rush";
    let on_a_small_stack = std::thread::Builder::new().stack_size(64 << 10);
    let longest = move || selects(&sql(&chain(FILTER_BYTES_MAX / 5 - 1)), &order());
    assert!(on_a_small_stack.spawn(longest).unwrap().join().unwrap());
    assert_eq!(Filter::sql(&chain(FILTER_BYTES_MAX / 5)).unwrap_err().code(), ErrorCode::LimitExceeded);
}

#[test]
fn any_text_is_parsed_or_refused_with_a_position_inside_it() {
    let pieces: Vec<_> =
        "n| |(|)|'|\"|é|€|1|.|e|-|+|/*|*/|=|<|,| NOT | AND | IN | BETWEEN |KEYS".split('|').collect();
    let (mut random, mut parsed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        match Filter::sql(&text) {
            Ok(filter) => {
                parsed += 1;
                assert!(!(selects(&filter, &order()) && selects(&sql(&format!("NOT ({text}\n)")), &order())));
            }
            Err(error) => {
                let points_at = |position| error.to_string().contains(&format!("position {position}:"));
                assert!((1..=text.chars().count() + 1).any(points_at), "{text}: {error}");
            }
        }
    }
    assert!(parsed > 100);
}

#[test]
fn a_tag_may_end_in_half_of_the_separator() {
    for expression in ["a| || c", "{| || |", "|a| || |b|"] {
        let filter = Filter::tags(expression).unwrap();
        assert_eq!(Reader::new(&filter.encoded()).read_last(), Ok(filter));
    }
    let longest = format!("{}||a|", "b".repeat(FILTER_BYTES_MAX - 4));
    assert_eq!(Filter::tags(&longest).unwrap_err().code(), ErrorCode::LimitExceeded);
}
