//! Evidence for the promises in `docs/promises.md`, on the simulated disk.

mod backup;
mod crash;
mod damage;
mod dedup;
pub mod delivery;
mod faults;
mod folder;
mod format;
mod fuzz;
#[cfg(fuzzing)]
#[path = "../../tests/fuzz/mod.rs"]
mod fuzz_targets;
mod handover;
mod import;
mod interference;
mod mending;
pub mod model;
mod rotation;
mod sharing;
#[cfg(feature = "sqlite")]
mod table;
mod tail;
mod upgrade;

/// How many times more work than usual the seeded tests do. `SPOOL_TEST_EFFORT=100` is a long run.
pub fn effort() -> u64 {
    std::env::var("SPOOL_TEST_EFFORT").map_or(1, |effort| {
        effort.parse().expect("SPOOL_TEST_EFFORT is a number")
    })
}
