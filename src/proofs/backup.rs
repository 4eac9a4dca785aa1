//! Backups of a queue that changes while it is copied, and backups that are stopped at every call to a disk.

use std::cell::Cell;

use fastrand::Rng;

use super::effort;
use super::mending::under_every_fault;
use super::model::{Op, busy_spool, number, open};
use crate::error::Result;
use crate::event::Lane;
use crate::store::Totals;
use crate::store::sim::{Cut, Sim};

/// The events of each lane with their payloads, and the totals.
type Contents = (Vec<(Lane, u32, Vec<u8>)>, Totals);

fn contents(sim: &Sim) -> Contents {
    let store = open(sim).unwrap().store;
    let state = store.snapshot().unwrap();
    let mut events = Vec::new();
    for lane in Lane::ALL {
        let mut scanner = store.scan(lane, &state).unwrap();
        while let Some(stored) = scanner.next_stored().unwrap() {
            let event = stored.unwrap().event;
            events.push((lane, number(event.meta.id), event.payload));
        }
    }
    (events, state.totals)
}

/// `count` is how many events there have been.
fn random_op(rng: &mut Rng, count: &mut u32) -> Op {
    let some: Vec<u32> = (0..*count).filter(|_| rng.u8(..4) == 0).collect();
    match rng.u8(..7) {
        0 => Op::Hold(some),
        1 => Op::Replay(some),
        2 => Op::Purge(some),
        3 => Op::Edit(some),
        4 => Op::Forward {
            rejects: some,
            retries: false,
            limit: Some(4),
        },
        _ => {
            *count += 8;
            Op::Enqueue((*count - 8..*count).collect())
        }
    }
}

#[test]
fn a_backup_is_the_queue_at_one_commit_and_survives_a_power_cut() {
    let mut locked_out = 0;
    for seed in 0..40 * effort() {
        let mut rng = Rng::with_seed(seed);
        let sim = Sim::new();
        let mut count = 0;
        for _ in 0..12 {
            random_op(&mut rng, &mut count).run(&sim).0.unwrap();
        }
        let mut commits = vec![contents(&sim)];
        let mut ops_left = rng.u32(..80);
        // It is called between the reads of the copy, and fails to change anything while that has the lock.
        let mut interfere = |_| {
            if ops_left > 0 {
                ops_left -= 1;
                locked_out += u32::from(random_op(&mut rng, &mut count).run(&sim).0.is_err());
                commits.push(contents(&sim));
            }
        };
        let copy = Sim::new();
        let (source, target) = (open(&sim).unwrap().spool, open(&copy).unwrap().spool);
        let backed_up = source.copy_queues(None, &target, &mut interfere).unwrap();
        assert_eq!(backed_up.lost, 0, "seed {seed}");

        let restored = copy.after(Cut::LoseAll);
        let (events, _) = contents(&restored);
        assert!(commits.contains(&contents(&restored)), "seed {seed}");
        let verify = || {
            let queue = open(&restored).unwrap();
            queue.verify(&mut |finding| panic!("seed {seed}: {finding}"), &mut drop)
        };
        assert_eq!(verify().unwrap(), (events.len() as u64, 0));

        Op::Replay((0..count).collect()).run(&restored).0.unwrap();
        let (outcome, mut delivered) = Op::DRAIN.run(&restored);
        outcome.unwrap();
        delivered.sort_unstable();
        let mut expected: Vec<u32> = events.iter().map(|(_, n, _)| *n).collect();
        expected.sort_unstable();
        assert_eq!(delivered, expected, "seed {seed}");
        assert_eq!(verify().unwrap(), (0, 0));
    }
    assert!(locked_out > 0, "no backup needed the lock");
}

/// Returns how many events the backup says that it lacks.
fn back_up(source: &Sim, target: &Sim) -> Result<u64> {
    let (source, target) = (open(source)?.spool, open(target)?.spool);
    Ok(source.copy_queues(None, &target, &mut drop)?.lost)
}

#[test]
fn a_backup_is_whole_unless_it_reports_the_fault_of_the_disk_that_it_goes_to() {
    let source = busy_spool();
    let expected = contents(&source);
    let failures = Cell::new(0);
    let work = |target: &Sim| back_up(&source, target);
    under_every_fault(&Sim::new(), work, |copy, outcome, case| match outcome {
        Ok(lost) => assert!(*lost == 0 && contents(copy) == expected, "{case}"),
        Err(_) => failures.set(failures.get() + 1),
    });
    assert!(failures.get() > 100, "{failures:?}");
}

#[test]
fn a_backup_that_is_cut_short_leaves_the_spool_as_it_was() {
    let start = busy_spool();
    let expected = contents(&start);
    let failures = Cell::new(0);
    let work = |source: &Sim| {
        let copy = Sim::new();
        back_up(source, &copy).map(|lost| (lost, contents(&copy.after(Cut::LoseAll))))
    };
    under_every_fault(&start, work, |source, outcome, case| {
        assert!(contents(source) == expected, "{case}");
        match outcome {
            Ok((lost, copied)) => assert!(*lost == 0 && *copied == expected, "{case}"),
            Err(_) => failures.set(failures.get() + 1),
        }
    });
    assert!(failures.get() > 10, "{failures:?}");
}
