//! Every changing operation, with a fault at every call that it makes, and then a power cut or none.

use std::cell::Cell;

use fastrand::Rng;

use super::effort;
use super::faults::TROUBLES;
use super::model::{Op, Verdict, View, busy_spool, files_with, open, require, spool_after};
use crate::event::{Lane, Mode, Time};
use crate::store::sim::{Cut, Fault, SKIPPED_SYNC, SYNCS_SEEN, Sim, Trouble};

thread_local! {
    /// How many disks this thread has compared with the model.
    static STATES: Cell<u64> = const { Cell::new(0) };
}

fn view(sim: &Sim) -> Result<View, String> {
    STATES.set(STATES.get() + 1);
    View::of(sim)
}

/// The disk as the next process finds it, and as it may be after a power cut.
fn disks_after(sim: &Sim, seed: u64) -> impl Iterator<Item = (Option<Cut>, Sim)> {
    let cuts = (0..effort().min(4))
        .map(move |n| Cut::Scramble(seed * 8 + n))
        .chain([Cut::LoseAll]);
    cuts.map(|cut| (Some(cut), sim.after(cut)))
        .chain([(None, sim.fork())])
}

fn calls_of(op: &Op, start: &Sim) -> u64 {
    let sim = start.fork();
    op.run(&sim).0.unwrap();
    sim.calls()
}

/// The disk that `op` leaves under each fault, and with none.
fn each_fault(
    op: &Op,
    start: &Sim,
    troubles: &[(Trouble, bool)],
    mut check: impl FnMut(&Sim, bool, &[u32], u64) -> Verdict,
) -> Verdict {
    for at_call in (0..=calls_of(op, start)).rev() {
        for &(trouble, lasts) in troubles {
            let fault = Fault {
                at_call,
                trouble,
                lasts,
            };
            let sim = start.with_fault(fault);
            let (outcome, received) = op.run(&sim);
            check(&sim, outcome.is_ok(), &received, at_call)
                .map_err(|why| format!("{op:?} under {fault:?}: {why}"))?;
        }
    }
    Ok(())
}

fn check_step(
    before: &View,
    op: &Op,
    sim: &Sim,
    succeeded: bool,
    received: &[u32],
) -> Result<View, String> {
    let after = view(sim)?;
    after.follows(before, op, succeeded, received)?;
    if let (Op::Purge(chosen), true) = (op, succeeded) {
        for n in chosen.iter().filter(|n| {
            before
                .places
                .get(n)
                .is_some_and(|place| place.lane == Lane::Dead)
        }) {
            require!(
                files_with(sim, *n).is_empty(),
                "event {n} was purged and is in {:?}",
                files_with(sim, *n)
            );
        }
    }
    Ok(after)
}

/// Runs `op` to its end, and checks that all of it outlasts a power cut.
fn check_durable(op: &Op, sim: &Sim, before: &View, seed: u64) -> Verdict {
    let (outcome, received) = op.run(sim);
    outcome.map_err(|error| format!("then {op:?} failed: {error}"))?;
    for cut in [Cut::LoseAll, Cut::Scramble(seed)] {
        check_step(before, op, &sim.after(cut), true, &received)
            .map_err(|why| format!("then {op:?} and {cut:?}: {why}"))?;
    }
    Ok(())
}

fn try_every_fault(op: &Op, start: &Sim, troubles: &[(Trouble, bool)]) -> Verdict {
    let before = view(start)?;
    each_fault(op, start, troubles, |sim, succeeded, received, seed| {
        for (cut, sim) in disks_after(sim, seed) {
            let after = check_step(&before, op, &sim, succeeded, received)
                .map_err(|why| format!("{cut:?}: {why}"))?;
            // What the next process acknowledges must not depend on what this one left unsynced.
            if cut.is_none() || seed % 8 == 0 {
                let next = if seed % 2 == 0 {
                    Op::Enqueue(vec![99])
                } else {
                    Op::Purge((1..=31).collect())
                };
                check_durable(&next, &sim, &after, seed)?;
            }
        }
        Ok(())
    })
}

/// Kills `first` at each call, and then cuts the power at calls of the recovery that `second` begins with.
fn try_faults_in_recovery(first: &Op, second: &Op, start: &Sim) -> Verdict {
    let original = view(start)?;
    let mut rng = Rng::with_seed(1);
    let mut recoveries = 0;
    each_fault(
        first,
        start,
        &[(Trouble::Kill, true), (Trouble::Io, false)],
        |sim, succeeded, received, _| {
            let before = view(sim)?;
            let calls = calls_of(second, sim);
            // Most faults leave nothing to recover, and need no second look.
            let is_recovering = calls_of(&Op::Recover, sim) > calls_of(&Op::Recover, start);
            if !is_recovering {
                return Ok(());
            }
            for at_call in 0..calls {
                if rng.u64(..4) >= effort() {
                    continue;
                }
                recoveries += 1;
                let sim = sim.with_fault(Fault {
                    at_call,
                    trouble: Trouble::Kill,
                    lasts: true,
                });
                let (outcome, _) = second.run(&sim);
                let after = view(&sim.after(Cut::Scramble(rng.u64(..))))?;
                // The first operation was never acknowledged, so the cut may undo it.
                let verdict = after
                    .follows(&before, second, outcome.is_ok(), &[])
                    .or_else(|_| after.follows(&original, first, succeeded, received));
                verdict
                    .map_err(|why| format!("then {second:?} killed at call {at_call}: {why}"))?;
            }
            Ok(())
        },
    )?;
    require!(recoveries > 0, "no fault left anything to recover");
    Ok(())
}

const FAR_OFF: Time = Time(1 << 45);
const PENDING: &str = "queues/default/pending/0000000000000003.seg";
const STATE: &str = "queues/default/state";

fn flipped(sim: &Sim, path: &str, offset: usize) -> Sim {
    let mut bytes = sim.files()[path].to_vec();
    bytes[offset] ^= 1;
    sim.tampered(path, Some(bytes))
}

/// A repair that is cut short costs nothing more, and keeps the damaged bytes somewhere.
fn try_faults_in_repair(troubles: &[(Trouble, bool)]) -> Verdict {
    let sound = busy_spool();
    let offset = memchr::memmem::find(&sound.files()[PENDING], b"<8>").unwrap() + 4;
    let damaged = flipped(
        &flipped(&flipped(&sound, PENDING, offset), PENDING, 3),
        STATE,
        700,
    );
    for start in [
        damaged,
        flipped(&sound, PENDING, offset),
        flipped(&sound, "queues/default/dlq/0000000000000001.seg", 3),
    ] {
        let before = view(&start)?;
        each_fault(&Op::Repair, &start, troubles, |sim, succeeded, _, seed| {
            for (cut, sim) in disks_after(sim, seed) {
                let after = view(&sim)?;
                require!(
                    after.places == before.places && !files_with(&sim, 8).is_empty(),
                    "{cut:?}: something was lost"
                );
                after.books_balance()?;
                if !succeeded && seed % 4 == 0 {
                    Op::Repair.run(&sim).0.map_err(|error| error.message)?;
                }
                if succeeded || seed % 4 == 0 {
                    let mended = view(&sim)?;
                    mended.is_sound()?;
                    require!(
                        mended.state.totals.damaged as usize == 31 - before.places.len(),
                        "the loss was miscounted"
                    );
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// A rebuild that is cut short loses nothing, and one that ends has made durable all that it took in.
fn try_faults_in_rebuild(troubles: &[(Trouble, bool)]) -> Verdict {
    let sound = busy_spool();
    let op = Op::Enqueue((40..50).collect());
    // A writer that died leaves frames that are neither committed nor synced.
    let calls = calls_of(&op, &sound);
    let killed = (0..calls).map(|at_call| {
        sound.with_fault(Fault {
            at_call,
            trouble: Trouble::Kill,
            lasts: true,
        })
    });
    let killed = killed
        .inspect(|sim| drop(op.run(sim)))
        .find(|sim| !files_with(sim, 49).is_empty())
        .unwrap();
    let before = view(&sound)?;
    let start = killed.tampered(STATE, Some(b"garbage".to_vec()));
    each_fault(&Op::Recover, &start, troubles, |sim, succeeded, _, seed| {
        for (cut, sim) in disks_after(sim, seed) {
            let after = view(&sim)?;
            require!(
                before
                    .places
                    .iter()
                    .all(|(n, place)| after.places.get(n) == Some(place)),
                "{cut:?}: an event was lost"
            );
            require!(after.state.paused, "{cut:?}: the queue is not paused");
            if succeeded
                || !after
                    .damage
                    .iter()
                    .any(|finding| finding.contains("no usable state"))
            {
                after.is_sound()?;
            }
            if !succeeded && cut.is_none() {
                let op = Op::Enqueue(vec![99]);
                op.run(&sim).0.map_err(|error| error.message)?;
                view(&sim.after(Cut::LoseAll))?.follows(&after, &op, true, &[])?;
            }
        }
        Ok(())
    })
}

type Scenario = fn(&[(Trouble, bool)]) -> Verdict;

fn forward(rejects: &[u32], retries: bool, limit: Option<u64>) -> Op {
    Op::Forward {
        rejects: rejects.to_vec(),
        retries,
        limit,
    }
}

fn small_spool() -> Sim {
    spool_after(&[
        Op::Enqueue((1..=8).collect()),
        Op::Hold(vec![2, 6]),
        Op::Replay(vec![6]),
    ])
}

macro_rules! scenarios {
    ($($name:ident: $run:expr,)+) => {
        const SCENARIOS: &[Scenario] = &[$($run),+];
        $(
            #[test]
            fn $name() {
                let run = $run;
                // A quick run meets the other faults only in the random sequences.
                run(if effort() > 1 { &TROUBLES } else { &TROUBLES[..3] }).unwrap();
                println!("{} crash states", STATES.get());
            }
        )+
    };
}

scenarios! {
    the_first_enqueue: |t| try_every_fault(&Op::Enqueue(vec![1, 2]), &Sim::new(), t),
    enqueue_with_rotation: |t| try_every_fault(&Op::Enqueue((40..50).collect()), &busy_spool(), t),
    enqueue_where_the_lane_was_removed: |t| {
        try_every_fault(&Op::Enqueue(vec![1]), &spool_after(&[Op::Recover]).tampered("queues/default/pending", None), t)
    },
    schedule: |t| try_every_fault(&Op::Schedule(vec![40, 41], FAR_OFF), &small_spool(), t),
    retry_now: |t| {
        try_every_fault(&Op::MakeDue(vec![1, 3]), &spool_after(&[Op::Schedule(vec![1, 2, 3], FAR_OFF)]), t)
    },
    set_a_source_mode: |t| try_every_fault(&Op::DeferSource, &small_spool(), t),
    purge: |t| try_every_fault(&Op::Purge(vec![4, 7, 16]), &busy_spool(), t),
    replay: |t| try_every_fault(&Op::Replay(vec![2, 7, 12]), &busy_spool(), t),
    hold: |t| try_every_fault(&Op::Hold(vec![1, 5, 6, 8, 9, 10, 11, 14, 24]), &busy_spool(), t),
    rebuild: try_faults_in_rebuild,
    repair: try_faults_in_repair,
    recovery: |_| try_faults_in_recovery(&Op::Hold(vec![3, 5]), &Op::Recover, &small_spool()),
    purge_where_holes_cannot_be_punched: |t| try_every_fault(&Op::Purge(vec![4, 15]), &busy_spool().without_punching(), t),
    edit: |t| try_every_fault(&Op::Edit(vec![2, 15, 16]), &busy_spool(), t),
    defer_replay: |t| try_every_fault(&Op::Release(vec![26, 27, 31]), &busy_spool(), t),
    defer_replay_and_open: |t| {
        try_every_fault(&Op::ReleaseAndOpen, &spool_after(&[Op::SetMode(Mode::Defer), Op::Enqueue((1..=8).collect())]), t)
    },
    deliver_and_dead_letter: |t| try_every_fault(&forward(&[3], false, None), &small_spool(), t),
    deliver_some_and_postpone: |t| try_every_fault(&forward(&[6], true, Some(2)), &small_spool(), t),
}

fn random_op(rng: &mut Rng, view: &View, next: &mut u32) -> Op {
    let share = rng.f64();
    let some: Vec<u32> = view
        .places
        .keys()
        .copied()
        .filter(|_| rng.f64() < share)
        .collect();
    match rng.u32(..14) {
        0..=3 => {
            let first = std::mem::replace(next, *next + rng.u32(1..9));
            Op::Enqueue((first..*next).collect())
        }
        4 | 5 => {
            let retries = rng.bool();
            let limit = if rng.bool() {
                Some(rng.u64(1..6))
            } else {
                None
            };
            forward(&some, retries, limit)
        }
        6 | 7 => Op::Hold(some),
        8 => Op::Replay(some),
        9 => Op::Purge(some),
        10 => Op::Edit(some),
        11 => Op::SetMode(if rng.bool() { Mode::Open } else { Mode::Defer }),
        12 => [Op::Release(some), Op::ReleaseAndOpen][rng.usize(..2)].clone(),
        _ => Op::Repair,
    }
}

fn random_sequence(seed: u64) -> Verdict {
    let mut rng = Rng::with_seed(seed);
    let mut next = 1;
    let mut sim = if seed.is_multiple_of(4) {
        Sim::new().without_punching()
    } else {
        Sim::new()
    };
    let mut before = view(&sim)?;
    for step in 0..40 {
        let op = random_op(&mut rng, &before, &mut next);
        let (trouble, lasts) = TROUBLES[rng.usize(..TROUBLES.len())];
        let fault = Fault {
            at_call: rng.u64(..calls_of(&op, &sim) * 3 / 2),
            trouble,
            lasts,
        };
        sim = sim.with_fault(fault);
        let (outcome, received) = op.run(&sim);
        let cut = [None, Some(Cut::LoseAll), Some(Cut::Scramble(rng.u64(..)))][rng.usize(..3)];
        sim = cut.map_or_else(|| sim.fork(), |cut| sim.after(cut));
        let context =
            |why| format!("seed {seed}, step {step}, {op:?} under {fault:?} and {cut:?}: {why}");
        before = check_step(&before, &op, &sim, outcome.is_ok(), &received).map_err(context)?;
        if cut.is_none() {
            // What is seen now may not be durable. From here on it has to be, for the model to follow.
            Op::Recover
                .run(&sim)
                .0
                .map_err(|error| context(error.message))?;
        }
    }
    // An empty spool keeps no segment.
    for op in [
        Op::ReleaseAndOpen,
        Op::Hold((0..next).collect()),
        Op::Purge((0..next).collect()),
    ] {
        op.run(&sim).0.map_err(|error| error.message)?;
    }
    open(&sim)
        .and_then(|queue| queue.repair(&mut drop))
        .map_err(|error| error.message)?;
    let left: Vec<String> = sim
        .files()
        .into_keys()
        .filter(|path| path.ends_with(".seg"))
        .collect();
    require!(left.is_empty(), "seed {seed}: {left:?} are left");
    Ok(())
}

#[test]
fn random_sequences_of_operations_and_crashes() {
    for seed in 0..60 * effort() {
        random_sequence(seed).unwrap();
    }
    println!("{} crash states", STATES.get());
}

/// Shows that the tests above can fail, and that every sync is needed. Only a difference from the
/// model counts as catching one: a panic fails this test.
#[test]
fn leaving_out_any_sync_is_caught() {
    let kill_or_fail = &TROUBLES[..2];
    let mut sites = Vec::new();
    for scenario in SCENARIOS {
        SYNCS_SEEN.take();
        scenario(&[(Trouble::NoSpace, false)]).unwrap();
        sites.push(SYNCS_SEEN.take());
    }
    let mut all: Vec<_> = sites.iter().flatten().copied().collect();
    all.sort_unstable();
    all.dedup();
    // Freeing the reserve is synced for the sake of the filesystem's allocator, which is not simulated.
    all.retain(|(file, _)| !file.ends_with("root.rs"));
    let sources = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store"))
        .into_iter()
        .flatten();
    let sources = sources
        .filter(|entry| !["sim.rs", "root.rs"].contains(&entry.file_name().to_str().unwrap()));
    let code: String = sources
        .filter_map(|entry| std::fs::read_to_string(entry.path()).ok())
        .collect();
    let is_site = |line: &&str| {
        (line.contains(".sync()") || line.contains(".sync_parents()"))
            && !line.contains("self.check(")
    };
    assert_eq!(
        all.len(),
        code.lines().filter(is_site).count(),
        "some sync is never reached; these are: {all:?}"
    );
    let mut missed = Vec::new();
    for site in &all {
        SKIPPED_SYNC.set(Some(*site));
        let is_caught = SCENARIOS
            .iter()
            .zip(&sites)
            .any(|(scenario, seen)| seen.contains(site) && scenario(kill_or_fail).is_err());
        if !is_caught {
            missed.push(site);
        }
    }
    println!("{} syncs left out in turn", all.len());
    assert!(missed.is_empty(), "no test notices the loss of {missed:?}");
}
