//! A forwarder or a purge, and another process that gets in its way at one chosen moment.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::model::{Op, View, files_with, id, open, open_with, run_forwarder, spool_after};
use crate::error::Result;
use crate::event::{Event, Format, Lane, Meta, Mode};
use crate::output::{Class, Failure, Outcome, Outcomes, Output};
use crate::queue::{Change, Changed, NewEvents, Queue, Selection, Watcher};
use crate::store::sim::Sim;
use crate::store::{Flight, Frames, Stored};

struct With<F>(F);

impl<F: FnMut(&[&Event]) -> Outcomes + Send> Output for With<F> {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.0(batch)
    }
}

/// One segment of events, so that only gaps divide a batch.
fn roomy(sim: &Sim) -> Queue {
    open_with(
        sim,
        "[queues.default]\nsegment_size = '64MiB'\ndlq_segment_size = '64MiB'",
        Arc::default(),
    )
    .unwrap()
}

fn change(queue: Queue, op: Op) {
    op.run_on(queue, &Arc::default()).unwrap();
}

/// An endpoint that counts events, and sees that each request is wholly recorded as in flight.
fn counting(
    sim: &Sim,
    count: &Arc<Mutex<usize>>,
    mut during: impl FnMut() + Send + 'static,
) -> impl Output + 'static {
    let sim = sim.clone();
    let count = count.clone();

    With(move |batch: &[&Event]| {
        let state = roomy(&sim).store.snapshot().unwrap();
        let recorded: u64 = state
            .flights
            .iter()
            .filter(|f| f.sending)
            .flat_map(|f| &f.spans)
            .map(|s| s.bytes())
            .sum();
        let is_recorded =
            recorded as usize > batch.iter().map(|event| event.payload.len()).sum::<usize>();
        *count.lock().unwrap() += if is_recorded { batch.len() } else { 1_000_000 };
        during();
        Outcome::Delivered.into()
    })
}

#[test]
fn a_batch_that_hold_breaks_into_pieces_is_still_recorded_as_in_flight() {
    let sim = Sim::new();
    let count = Arc::default();
    change(roomy(&sim), Op::Enqueue((0..2000).collect()));
    let mut other = Some(roomy(&sim));
    let endpoint = counting(&sim, &count, move || {
        if let Some(queue) = other.take() {
            // By now the second batch has been read ahead.
            std::thread::sleep(Duration::from_millis(200));
            change(queue, Op::Hold((1000..2000).step_by(2).collect()));
        }
    });
    run_forwarder(roomy(&sim), endpoint, 1000, None).unwrap();
    assert_eq!(*count.lock().unwrap(), 1500);
}

#[test]
fn a_batch_in_doubt_that_hold_breaks_into_pieces_is_sent_in_parts() {
    let sim = Sim::new();
    let count = Arc::default();
    change(roomy(&sim), Op::Enqueue((0..1000).collect()));
    let silent = With(|_: &[&Event]| {
        Outcomes::from(Failure::new(Class::InDoubt, "test:silence", "no answer"))
    });
    run_forwarder(roomy(&sim), silent, 1000, None).unwrap();
    change(roomy(&sim), Op::Hold((0..1000).step_by(2).collect()));
    run_forwarder(roomy(&sim), counting(&sim, &count, || ()), 1000, None).unwrap();
    assert_eq!(*count.lock().unwrap(), 500);
}

#[test]
fn a_busy_lock_does_not_make_the_forwarder_forget_a_delivery() {
    let sim = spool_after(&[Op::Enqueue(vec![1, 2])]);
    let other = open(&sim).unwrap();
    let endpoint = With(move |_: &[&Event]| {
        let (other, (locked, is_locked)) = (other.clone(), std::sync::mpsc::channel());
        std::thread::spawn(move || {
            let _txn = other.store.begin().unwrap();
            locked.send(()).unwrap();
            std::thread::sleep(Duration::from_millis(100));
        });
        is_locked.recv().unwrap();
        Outcome::Delivered.into()
    });
    run_forwarder(open(&sim).unwrap(), endpoint, 3, None).unwrap();
    assert_eq!(View::of(&sim).unwrap().state.totals.delivered, 2);
}

#[test]
fn a_paused_forwarder_still_settles_what_a_killed_one_left_in_flight() {
    for (settings, dead) in [("", 0), ("in_doubt = 'hold'", 1)] {
        let sim = spool_after(&[Op::Enqueue(vec![1, 2])]);
        let queue = open_with(&sim, settings, Arc::default()).unwrap();
        let mut scanner = queue
            .store
            .scan(Lane::Pending, &queue.store.snapshot().unwrap())
            .unwrap();
        let flight = Flight {
            spans: vec![scanner.next_stored().unwrap().unwrap().unwrap().span],
            sending: true,
            doubts: 0,
        };
        queue
            .store
            .update(|state| (state.flights, state.paused) = (vec![flight.clone()], true))
            .unwrap();
        run_forwarder(
            queue,
            With(|_: &[&Event]| Outcome::Delivered.into()),
            3,
            None,
        )
        .unwrap();
        let state = View::of(&sim).unwrap().state;
        assert!(state.flights.iter().all(|flight| !flight.sending));
        assert_eq!(
            (
                state.count(Lane::Dead),
                state.flights.len() as u64,
                state.totals.delivered
            ),
            (dead, 1 - dead, 0)
        );
    }
}

#[test]
fn a_removal_listed_past_a_readers_end_is_not_taken_for_damage() {
    let sim = Sim::new();
    for op in [Op::Enqueue((1..=9).collect()), Op::Hold(vec![1, 2, 3])] {
        change(roomy(&sim), op);
    }
    let queue = roomy(&sim);
    let mut scanner = queue
        .store
        .scan(Lane::Dead, &queue.store.snapshot().unwrap())
        .unwrap();
    for op in [
        Op::Hold((4..=9).collect()),
        Op::Purge(vec![3, 4]),
        Op::Purge(vec![7]),
    ] {
        change(roomy(&sim), op);
    }
    let listed: Vec<_> = std::iter::from_fn(|| scanner.next_stored().unwrap())
        .map(|item| item.unwrap().event.meta.id)
        .collect();
    assert_eq!(listed, [id(1), id(2)]);
}

/// Between two parts of a purge, leaves a copy of the last letter past the end of the retry lane, as a killed replay does.
struct KilledReplay(Sim, usize);

impl Watcher for KilledReplay {
    fn before(&mut self, queue: &Queue, events: &[Stored]) -> Result<()> {
        self.1 += 1;
        if self.1 > 1 {
            let mut txn = queue.store.begin()?;
            let mut frames = Frames::default();
            frames.push_event(&events[0].event);
            txn.append_all(Lane::Retry, &mut frames)?;
            txn.die();
            assert_eq!(files_with(&self.0, 2).len(), 2);
        }
        Ok(())
    }
}

#[test]
fn every_part_of_a_purge_removes_the_copies_that_a_killed_move_left() {
    let sim = Sim::new();
    let mut frames = Frames::default();
    for n in [1, 2] {
        frames.push(
            0,
            &Meta::new(Format::Lines, Default::default()),
            format!("<{n}>{}", "x".repeat(2 << 20)).as_bytes(),
        );
    }
    let queue = roomy(&sim);
    queue
        .accept(&mut [NewEvents {
            frames: &mut frames,
            source: None,
            is_indivisible: true,
            obeys_mode: true,
        }])
        .unwrap();
    queue
        .change(
            &Change::Hold,
            &mut Selection::default(),
            false,
            &mut (),
            &mut Changed::default(),
        )
        .unwrap();
    let mut watcher = KilledReplay(sim.clone(), 0);
    queue
        .change(
            &Change::Purge(Lane::Dead),
            &mut Selection::default(),
            false,
            &mut watcher,
            &mut Changed::default(),
        )
        .unwrap();
    assert_eq!((watcher.1, files_with(&sim, 2)), (2, vec![]));
}

#[test]
fn discarding_needs_no_room_for_the_reserve() {
    let sim = spool_after(&[Op::SetMode(Mode::Discard)]);
    Op::Enqueue(vec![1]).run(&sim).0.unwrap();
    assert_eq!(
        (
            View::of(&sim).unwrap().state.totals.discarded,
            sim.files().contains_key("reserve")
        ),
        (1, false)
    );
}
