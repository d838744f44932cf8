//! The seeded simulation: the shipped engine on a fake clock and a faulty disk, checked by a model.
//!
//! A seed decides everything: the settings, what the [`actors`] do, which core runs next, how long each I/O
//! takes, and every fault. Start with [`story`]. To run other seeds, or one with its history shown:
//!
//! ```sh
//! RINGMQ_SEEDS=100..200 cargo test --lib simulation::seeds
//! RINGMQ_SEEDS=117 RINGMQ_TRACE=1 cargo test --lib simulation::seeds
//! ```

mod actors;
mod forks;
mod life;
mod model;
pub mod runtime;
mod story;
mod world;

use std::{env, ops::Range, thread};

const QUICK_SEEDS: Range<u64> = 0..14;
/// Unoptimised, the engine's futures are large.
const STACK_BYTES: usize = 16 << 20;

/// The hash of the seed's history, or `None` if it failed. The thread's name puts the seed beside the panic.
fn simulate(seed: u64) -> Option<u64> {
    let is_traced = env::var_os("RINGMQ_TRACE").is_some();
    let thread = thread::Builder::new().name(format!("seed {seed}")).stack_size(STACK_BYTES);
    let run = move || {
        #[cfg(feature = "cli")]
        let _log = is_traced.then(|| {
            let log = tracing_subscriber::fmt().with_test_writer().without_time();
            tracing::subscriber::set_default(
                log.with_ansi(false).with_max_level(tracing::Level::DEBUG).finish(),
            )
        });
        runtime::run(seed, story::tell(is_traced))
    };
    thread.spawn(run).expect("a thread starts").join().ok()
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = env::var("RINGMQ_SEEDS") else { return QUICK_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("RINGMQ_SEEDS is a seed, or a range such as 0..100");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn seeds_keep_every_promise() {
    let failed = Vec::from_iter(chosen_seeds().filter(|seed| simulate(*seed).is_none()));
    assert!(failed.is_empty(), "seeds {failed:?} failed: replay one with RINGMQ_SEEDS=N RINGMQ_TRACE=1");
}

#[test]
fn a_seed_replays_exactly() {
    let seed = QUICK_SEEDS.end;
    let history = simulate(seed).expect("the seed passes");
    assert_eq!(simulate(seed), Some(history));
}
