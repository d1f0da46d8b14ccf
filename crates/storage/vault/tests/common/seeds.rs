//! Running one schedule for each of many seeds.

use std::panic::{RefUnwindSafe, catch_unwind};

use rayon::prelude::*;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().expect(name))
}

/// Runs the `usual` number of schedules, or `VEILRAM_SCHEDULES`, and returns what each reports.
/// With `VEILRAM_SEED` it replays that one alone, and returns `None`.
pub fn run_schedules<T: Send>(
    usual: u64,
    schedule: impl Fn(u64) -> T + Sync + RefUnwindSafe,
) -> Option<Vec<T>> {
    if let Some(seed) = variable("VEILRAM_SEED") {
        schedule(seed);
        return None;
    }
    let seeds = 0..variable("VEILRAM_SCHEDULES").unwrap_or(usual);
    let run = |seed| catch_unwind(|| schedule(seed)).map_err(|_| seed);
    let (reports, failed): (Vec<_>, Vec<_>) =
        seeds.into_par_iter().map(run).partition(Result::is_ok);
    let failed: Vec<_> = failed.into_iter().filter_map(Result::err).collect();
    assert!(failed.is_empty(), "replay each of {failed:?} with VEILRAM_SEED");
    Some(reports.into_iter().flatten().collect())
}
