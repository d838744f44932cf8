//! Joins the harnesses in `src/fuzzing` to libFuzzer. Run them with `scripts/fuzz`.

use ringmq::fuzzing::{allocation_limit, target};
use std::{fs, path::Path};

/// Declares the fuzz target for the harness of that name.
#[macro_export]
macro_rules! target {
    ($name:literal) => {
        libfuzzer_sys::fuzz_target!(init: $crate::seed($name), |input: &[u8]| $crate::run($name, input));
    };
}

/// Puts the harness's examples where `cargo fuzz` keeps its corpus.
pub fn seed(name: &str) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    fs::create_dir_all(&corpus).unwrap();
    for (number, example) in (target(name).examples)().iter().enumerate() {
        fs::write(corpus.join(format!("example-{number}")), example).unwrap();
    }
}

/// Counts allocations itself: libFuzzer's limit needs a sanitizer, and ignores the input's size.
pub fn run(name: &str, input: &[u8]) {
    let used = allocation_counter::measure(|| _ = (target(name).harness)(input)).bytes_max;
    assert!(used <= allocation_limit(input), "{} bytes of input allocated {used}", input.len());
}
