//! Every byte of a small spool flipped, and every file cut at every length.

use std::sync::Arc;

use super::effort;
use super::model::{Heard, Op, Verdict, View, files_with, open, require, spool_after};
use crate::event::{Lane, Mode};
use crate::store::sim::Sim;

/// Sealed and open segments, gaps, and something in every lane.
fn small_spool() -> Sim {
    spool_after(&[
        Op::Enqueue(vec![1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12]),
        Op::Hold(vec![2, 7, 10, 11]),
        Op::Replay(vec![10]),
        Op::DeferSource,
        Op::SetMode(Mode::Defer),
        Op::Enqueue(vec![20]),
    ])
}

/// Checks what every command makes of a damaged spool. Returns the events that are lost.
fn survives(sim: &Sim, sound: &View) -> Result<Vec<u32>, String> {
    let seen = View::of(sim)?;
    let lost: Vec<u32> = sound
        .places
        .keys()
        .copied()
        .filter(|n| seen.places.get(n) != sound.places.get(n))
        .collect();
    require!(
        !seen.damage.is_empty() || lost.is_empty(),
        "{lost:?} were lost in silence"
    );

    let flowing = sim.fork();
    let heard = Arc::<Heard>::default();
    let was_rebuilt = seen.state.paused;
    for op in [Op::SetMode(Mode::Open), Op::Enqueue(vec![50])] {
        op.run_heard(&flowing, heard.clone())
            .0
            .map_err(|error| error.message)?;
    }
    open(&flowing)
        .and_then(|queue| queue.set_paused(false))
        .map_err(|error| error.message)?;
    let (outcome, mut received) = Op::DRAIN.run_heard(&flowing, heard.clone());
    outcome.map_err(|error| error.message)?;
    let is_waiting = |n: &u32| matches!(sound.places[n].lane, Lane::Pending | Lane::Retry);
    let owed: Vec<u32> = sound
        .places
        .keys()
        .copied()
        .filter(|n| is_waiting(n) && !lost.contains(n))
        .chain([50])
        .collect();
    received.sort_unstable();
    require!(
        received == owed,
        "{received:?} were delivered, not {owed:?}"
    );
    let is_loud = !heard.0.lock().unwrap().is_empty();
    require!(
        is_loud || !(was_rebuilt || lost.iter().any(is_waiting)),
        "forward said nothing"
    );
    let drained = View::of(&flowing)?;
    drained.books_balance()?;
    require!(
        drained.state.count(Lane::Pending) + drained.state.count(Lane::Retry) == 0,
        "events are still counted as waiting"
    );

    let mended = sim.fork();
    Op::Repair.run(&mended).0.map_err(|error| error.message)?;
    let after = View::of(&mended)?;
    after.is_sound()?;
    require!(after.places == seen.places, "repair changed the events");
    require!(
        after.state.totals.damaged == lost.len() as u64,
        "{} counted as damaged, for {lost:?}",
        after.state.totals.damaged
    );
    for n in lost.iter().filter(|n| !files_with(sim, **n).is_empty()) {
        require!(
            files_with(&mended, *n)
                .iter()
                .any(|path| path.contains("quarantine")),
            "event {n} is not in quarantine"
        );
    }
    Ok(lost)
}

/// Calls `check` with each file's path, its content, and each offset in it.
fn each_offset(check: impl Fn(&Sim, &View, &str, &[u8], usize) -> Verdict) {
    let sim = small_spool();
    let sound = View::of(&sim).unwrap();
    let mut tried = 0;
    for (path, bytes) in sim.files() {
        // Nearly all of the state file is unused sectors, which are all alike. A long run tries those too.
        let is_wanted = |at: &usize| {
            effort() > 1 || !path.ends_with("state") || at % 32768 < 200 || at.is_multiple_of(499)
        };
        for at in (0..bytes.len()).filter(is_wanted) {
            check(&sim, &sound, &path, &bytes, at)
                .unwrap_or_else(|why| panic!("{path} at {at}: {why}"));
            tried += 1;
        }
    }
    assert!(tried > 1000, "the spool has only {tried} offsets");
    println!("{tried} offsets");
}

#[test]
fn one_flipped_byte_costs_at_most_one_event_and_is_reported() {
    each_offset(|sim, sound, path, bytes, at| {
        let mut bytes = bytes.to_vec();
        bytes[at] ^= 1 << (at % 8);
        let sim = sim.tampered(path, Some(bytes));
        let lost = survives(&sim, sound)?;
        require!(lost.len() <= 1, "it cost {lost:?}");
        let seen = View::of(&sim)?;
        require!(
            seen.defers_source && !seen.state.paused,
            "it cost the state or the modes"
        );
        // The lock file holds only a hint.
        require!(
            path.ends_with(".lock") || seen.damage.iter().any(|finding| finding.contains(path)),
            "verify did not name it"
        );
        Ok(())
    });
}

fn costs_only_its_own_events(
    sim: &Sim,
    sound: &View,
    path: &str,
    content: Option<Vec<u8>>,
) -> Verdict {
    let lost = survives(&sim.tampered(path, content), sound)?;
    require!(
        lost.iter().all(|n| files_with(sim, *n) == [path]),
        "it cost {lost:?}"
    );
    Ok(())
}

#[test]
fn a_file_cut_at_any_length_costs_only_its_own_events() {
    each_offset(|sim, sound, path, bytes, at| {
        let is_noticed = || {
            View::of(&sim.tampered(path, Some(bytes[..at].to_vec())))
                .is_ok_and(|seen| !seen.damage.is_empty())
        };
        require!(
            path.ends_with(".lock") || is_noticed(),
            "verify did not notice"
        );
        costs_only_its_own_events(sim, sound, path, Some(bytes[..at].to_vec()))
    });
}

#[test]
fn a_file_that_is_zeroed_garbled_or_gone_costs_only_its_own_events() {
    let sim = small_spool();
    let sound = View::of(&sim).unwrap();
    for (path, bytes) in sim.files() {
        let half_zeroed = [
            &bytes[..bytes.len() / 2],
            &vec![0; bytes.len() - bytes.len() / 2],
        ]
        .concat();
        for content in [
            None,
            Some(vec![0; bytes.len()]),
            Some(vec![0xF5; bytes.len()]),
            Some(half_zeroed),
        ] {
            costs_only_its_own_events(&sim, &sound, &path, content)
                .unwrap_or_else(|why| panic!("{path}: {why}"));
        }
    }
}

#[test]
fn losing_both_copies_of_the_newest_commit_does_not_roll_it_back() {
    for ops in [1, 2] {
        let sim = spool_after(&[Op::Enqueue(vec![1]), Op::Enqueue(vec![2])][..ops]);
        for slot in [0, 32768] {
            let mut bytes = sim.files()["queues/default/state"].to_vec();
            bytes[slot + 30] ^= 1;
            bytes[slot + 65536 + 30] ^= 1;
            let sim = sim.tampered("queues/default/state", Some(bytes));
            Op::Recover.run(&sim).0.unwrap();
            let seen = View::of(&sim).unwrap();
            assert_eq!((seen.places.len(), seen.state.paused), (ops, true));
        }
    }
}
