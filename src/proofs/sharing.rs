//! Other processes that change a queue between a reader's snapshot and its reads, or during a
//! request.

use std::sync::{Arc, Mutex};

use fastrand::Rng;

use super::effort;
use super::model::{Op, View, forward, id, open, open_with, spool_after};
use crate::error::Kind;
use crate::event::{Event, Id, Lane};
use crate::output::{Class, Failure, Outcome, Outcomes, Output};
use crate::store::sim::Sim;

#[test]
fn a_reader_sees_no_damage_and_misses_nothing_whatever_is_removed_under_it() {
    let mut removed_unread = 0;
    for seed in 0..300 * effort() {
        let mut rng = Rng::with_seed(seed);
        let sim = spool_after(&[
            Op::Enqueue((1..=30).collect()),
            Op::Hold((1..=20).collect()),
        ]);
        let queue = open(&sim).unwrap();
        let mut scanner = queue
            .store
            .scan(Lane::Dead, &queue.store.snapshot().unwrap())
            .unwrap();
        let mut listed = Vec::new();
        let mut purged = Vec::new();
        loop {
            if rng.u8(..3) == 0 {
                // Gaps grow backwards under the reader, and forwards past the end that it knows of.
                let from = rng.u32(1..=24);
                let chosen: Vec<u32> = (from..from + rng.u32(1..6)).collect();
                Op::Hold(vec![rng.u32(21..=24)]).run(&sim).0.unwrap();
                Op::Purge(chosen.clone()).run(&sim).0.unwrap();
                purged.extend(chosen);
            }
            let Some(item) = scanner.next_stored().unwrap() else {
                break;
            };
            let stored = item.unwrap_or_else(|damage| panic!("seed {seed}: {damage}"));
            listed.push(stored.event.meta.id);
        }
        assert!(listed.is_sorted_by(|a, b| a < b), "seed {seed}");
        assert!(
            (1..=20).all(|n| purged.contains(&n) || listed.contains(&id(n))),
            "seed {seed}"
        );
        removed_unread += (1..=20).filter(|n| !listed.contains(&id(*n))).count();
    }
    assert!(removed_unread > 0, "nothing was removed ahead of a reader");
}

/// An endpoint that answers as `answer` says, and keeps what it takes.
struct Scripted<F> {
    answer: F,
    taken: Arc<Mutex<Vec<Id>>>,
}

impl<F: FnMut(&[Id]) -> Option<Class> + Send> Output for Scripted<F> {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let ids: Vec<Id> = batch.iter().map(|event| event.meta.id).collect();
        let Some(class) = (self.answer)(&ids) else {
            self.taken.lock().unwrap().extend(ids);
            return Outcome::Delivered.into();
        };
        Outcomes::from(Failure::new(class, "test:no", "no"))
    }
}

fn forward_to(
    sim: &Sim,
    settings: &str,
    answer: impl FnMut(&[Id]) -> Option<Class> + Send + 'static,
) -> Vec<Id> {
    let taken = Arc::default();
    forward(
        open_with(sim, settings, Arc::default()).unwrap(),
        Scripted {
            answer,
            taken: Arc::clone(&taken),
        },
        None,
    )
    .unwrap();
    std::mem::take(&mut taken.lock().unwrap())
}

/// The lock is busy while the forwarder commits, which it may do during a request.
fn run_when_free(op: &Op, sim: &Sim) {
    loop {
        match op.run(sim).0 {
            Err(error) if error.kind == Kind::Busy => std::thread::yield_now(),
            result => return result.unwrap(),
        }
    }
}

#[test]
fn each_event_is_delivered_once_or_held_whatever_others_do_during_a_request() {
    let seeds = 150 * effort();
    let mut held = 0;
    for seed in 0..seeds {
        let sim = spool_after(&[Op::Enqueue((1..=30).collect())]);
        let shared = sim.clone();
        let mut rng = Rng::with_seed(seed);
        let taken = forward_to(&sim, "", move |ids| {
            let some = (1..=30).filter(|_| rng.u8(..8) == 0).collect();
            let op = if rng.u8(..3) > 0 {
                Op::Hold(some)
            } else {
                Op::Replay(some)
            };
            run_when_free(&op, &shared);
            if ids.contains(&id(7)) {
                Some(Class::Rejected)
            } else if ids.contains(&id(12)) {
                Some(Class::Unexplained)
            } else {
                None
            }
        });
        let view = View::of(&sim).unwrap();
        view.is_sound().unwrap();
        for n in 1..=30 {
            let times = taken.iter().filter(|taken| **taken == id(n)).count()
                + usize::from(view.places.contains_key(&n));
            assert_eq!(times, 1, "seed {seed}, event {n}");
        }
        for (n, place) in &view.places {
            let is_good = ![7, 12].contains(n);
            held += u64::from(is_good && place.lane == Lane::Dead);
        }
    }
    assert!(held > seeds, "only {held} events were held by others");
}

#[test]
fn replayed_events_go_in_order_of_arrival_however_they_were_replayed() {
    let mut order: Vec<u32> = (1..=19).collect();
    Rng::with_seed(3).shuffle(&mut order);
    let mut ops = vec![Op::Enqueue((1..=22).collect()), Op::Hold(order.clone())];
    for n in order {
        ops.push(Op::Replay(vec![n]));
    }
    let sim = spool_after(&ops);
    assert_eq!(
        forward_to(&sim, "", |_| None),
        (1..=22).map(id).collect::<Vec<_>>()
    );
}

#[test]
fn only_events_that_always_fail_are_blamed_wherever_they_lie() {
    for seed in 0..30 * effort() {
        let mut rng = Rng::with_seed(seed);
        let head = rng.u32(..12);
        let share = rng.f64() / 2.0;
        let bad: Vec<Id> = (1..=36)
            .filter(|n| *n <= head || rng.f64() < share)
            .map(id)
            .collect();
        let sim = spool_after(&[Op::Enqueue((1..=40).collect())]);
        let fails = bad.clone();
        let mut taken = forward_to(&sim, "", move |ids| {
            if ids.iter().any(|id| fails.contains(id)) {
                return Some(Class::Unexplained);
            }
            None
        });
        taken.sort_unstable();
        assert_eq!(
            taken,
            (1..=40)
                .map(id)
                .filter(|id| !bad.contains(id))
                .collect::<Vec<_>>(),
            "seed {seed}"
        );
        // Each conviction uses up a few good events, so the last of the bad wait for more.
        Op::Enqueue((41..=400).collect()).run(&sim).0.unwrap();
        let fails = bad.clone();
        let answer = move |ids: &[Id]| {
            let is_bad = ids.iter().any(|id| fails.contains(id));
            is_bad.then_some(Class::Unexplained)
        };
        assert_eq!(forward_to(&sim, "", answer).len(), 360, "seed {seed}");
        let state = View::of(&sim).unwrap().state;
        assert_eq!(state.count(Lane::Dead), bad.len() as u64, "seed {seed}");
    }
}

#[test]
fn an_endpoint_that_starts_failing_everything_kills_nothing() {
    for good_requests in 0..6 {
        let sim = spool_after(&[Op::Enqueue((1..=60).collect())]);
        let requests = Arc::new(Mutex::new(0));
        let counter = requests.clone();
        forward_to(&sim, "", move |_| {
            let mut count = counter.lock().unwrap();
            *count += 1;
            if *count > good_requests {
                return Some(Class::Unexplained);
            }
            None
        });
        let state = View::of(&sim).unwrap().state;
        assert_eq!((state.count(Lane::Dead), state.storing), (0, true));
        assert!(*requests.lock().unwrap() <= good_requests + 12);
    }
}
