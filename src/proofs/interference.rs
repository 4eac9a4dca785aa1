//! A forwarder or a purge, and another process that changes the queue at one chosen moment.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use super::model::{Op, View, files_with, id, open, open_with, run_forwarder, spool_after};
use crate::error::Result;
use crate::event::{Event, Format, Lane, Meta, Mode};
use crate::output::{Class, Failure, Outcome, Outcomes, Output};
use crate::queue::{Change, Changed, NewEvents, Queue, Reporter, Selection, Watcher};
use crate::store::sim::Sim;
use crate::store::{Flight, Frames, Stored};

struct With<F>(F);

impl<F: FnMut(&[&Event]) -> Outcomes + Send> Output for With<F> {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.0(batch)
    }
}

/// Opens the queue with large segments and batches, so that only gaps divide a batch.
fn in_one_segment(sim: &Sim) -> Queue {
    open_with(
        sim,
        "[queues.default]\nsegment_size = '64MiB'\ndlq_segment_size = '64MiB'\nbatch_bytes = '4MB'",
        Arc::default(),
    )
    .unwrap()
}

fn change(queue: Queue, op: Op) {
    op.run_on(queue, &Arc::default()).unwrap();
}

/// Whether the state records at least this batch's payloads as being sent.
fn is_recorded(sim: &Sim, batch: &[&Event]) -> bool {
    let state = in_one_segment(sim).store.snapshot().unwrap();
    let sending = state.flights.iter().filter(|flight| flight.sending);
    let recorded: u64 = sending
        .flat_map(|flight| &flight.spans)
        .map(|span| span.bytes())
        .sum();
    let sent: usize = batch.iter().map(|event| event.payload.len()).sum();
    recorded as usize > sent
}

/// The size of each request that an endpoint took, and whether it was recorded as in flight.
type Taken = Arc<Mutex<Vec<(usize, bool)>>>;

fn take(sim: &Sim, batch: &[&Event], taken: &Taken) -> Outcomes {
    let request = (batch.len(), is_recorded(sim, batch));
    taken.lock().unwrap().push(request);
    Outcome::Delivered.into()
}

#[track_caller]
fn assert_all_recorded(taken: &Taken, events: usize) {
    let taken = taken.lock().unwrap();
    assert!(
        taken.iter().all(|(_, is_recorded)| *is_recorded),
        "{taken:?}"
    );
    assert_eq!(taken.iter().map(|(size, _)| size).sum::<usize>(), events);
}

#[test]
fn a_batch_that_hold_breaks_into_pieces_is_still_recorded_as_in_flight() {
    let sim = Sim::new();
    change(in_one_segment(&sim), Op::Enqueue((0..2000).collect()));
    let taken = Taken::default();
    let endpoint = With({
        let sim = sim.clone();
        let taken = taken.clone();
        let mut requests = 0;
        move |batch: &[&Event]| {
            requests += 1;
            // The batch is split, so its second half has been read and waits while the first goes.
            if requests == 1 {
                return Failure::new(Class::Rejected, "test:no", "no").into();
            }
            if requests == 2 {
                change(
                    in_one_segment(&sim),
                    Op::Hold((1000..2000).step_by(2).collect()),
                );
            }
            take(&sim, batch, &taken)
        }
    });
    run_forwarder(in_one_segment(&sim), endpoint, 2000, None).unwrap();
    assert_all_recorded(&taken, 1500);
    assert_eq!(View::of(&sim).unwrap().state.count(Lane::Dead), 500);
}

#[test]
fn a_batch_in_doubt_that_hold_breaks_into_pieces_is_sent_in_parts() {
    let sim = Sim::new();
    change(in_one_segment(&sim), Op::Enqueue((0..1000).collect()));
    let silent = With(|_: &[&Event]| {
        Outcomes::from(Failure::new(Class::InDoubt, "test:silence", "no answer"))
    });
    run_forwarder(in_one_segment(&sim), silent, 1000, None).unwrap();
    change(
        in_one_segment(&sim),
        Op::Hold((0..1000).step_by(2).collect()),
    );
    let taken = Taken::default();
    let endpoint = With({
        let sim = sim.clone();
        let taken = taken.clone();
        move |batch: &[&Event]| take(&sim, batch, &taken)
    });
    run_forwarder(in_one_segment(&sim), endpoint, 1000, None).unwrap();
    assert_all_recorded(&taken, 500);
}

struct Warnings(mpsc::Sender<()>);

impl Reporter for Warnings {
    fn warn(&self, _: &str) {
        let _ = self.0.send(());
    }

    fn damage(&self, message: &str) {
        panic!("{message}");
    }
}

#[test]
fn a_busy_lock_does_not_make_the_forwarder_forget_a_delivery() {
    let sim = spool_after(&[Op::Enqueue(vec![1, 2])]);
    let (ask_for_lock, asked) = mpsc::channel();
    let (confirm_lock, locked) = mpsc::channel();
    let (warn, warned) = mpsc::channel();
    let other = open(&sim).unwrap();
    // It takes the lock during the request, and keeps it until the forwarder warns that it is busy.
    let holder = std::thread::spawn(move || {
        asked.recv().unwrap();
        let _txn = other.store.begin().unwrap();
        confirm_lock.send(()).unwrap();
        warned.recv_timeout(Duration::from_secs(120))
    });
    let endpoint = With(move |_: &[&Event]| {
        ask_for_lock.send(()).unwrap();
        locked.recv().unwrap();
        Outcome::Delivered.into()
    });
    let mut queue = open(&sim).unwrap();
    queue.spool.reporter = Arc::new(Warnings(warn));
    run_forwarder(queue, endpoint, 3, None).unwrap();
    assert_eq!(holder.join().unwrap(), Ok(()), "it never met the lock");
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
            .update(|state| {
                state.flights = vec![flight.clone()];
                state.paused = true;
            })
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
        change(in_one_segment(&sim), op);
    }
    let queue = in_one_segment(&sim);
    let mut scanner = queue
        .store
        .scan(Lane::Dead, &queue.store.snapshot().unwrap())
        .unwrap();
    for op in [
        Op::Hold((4..=9).collect()),
        Op::Purge(vec![3, 4]),
        Op::Purge(vec![7]),
    ] {
        change(in_one_segment(&sim), op);
    }
    let listed: Vec<_> = std::iter::from_fn(|| scanner.next_stored().unwrap())
        .map(|item| item.unwrap().event.meta.id)
        .collect();
    assert_eq!(listed, [id(1), id(2)]);
}

/// Between two parts of a purge, leaves a copy of the last letter past the end of the retry lane,
/// as a killed replay does.
struct KilledReplay {
    sim: Sim,
    parts: usize,
}

impl Watcher for KilledReplay {
    fn before(&mut self, queue: &Queue, events: &[Stored]) -> Result<()> {
        self.parts += 1;
        if self.parts > 1 {
            let mut txn = queue.store.begin()?;
            let mut frames = Frames::default();
            frames.push_event(&events[0].event);
            txn.append_all(Lane::Retry, &mut frames)?;
            txn.die();
            assert_eq!(files_with(&self.sim, 2).len(), 2);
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
    let queue = in_one_segment(&sim);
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
    let mut watcher = KilledReplay {
        sim: sim.clone(),
        parts: 0,
    };
    queue
        .change(
            &Change::Purge(Lane::Dead),
            &mut Selection::default(),
            false,
            &mut watcher,
            &mut Changed::default(),
        )
        .unwrap();
    assert_eq!((watcher.parts, files_with(&sim, 2)), (2, vec![]));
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
