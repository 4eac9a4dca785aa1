//! The work of forwarding follows what is sent, not what lies in the queue. Work is counted in
//! bytes read and requests made.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::inline::InlineForwarder;
use crate::delivery::RunOptions;
use crate::event::{Event, Lane, Time};
use crate::output::{Class, Failure, Outcome, Outcomes, Output};
use crate::proofs::model::{Heard, Op, number, open_with};
use crate::queue::Queue;
use crate::store::sim::Sim;

const FOLLOW: RunOptions = RunOptions {
    follow: true,
    limit: None,
    force: false,
};

/// Fails a request with this class if it has an event that `is_bad`. Keeps each request's size.
struct Picky {
    is_bad: fn(&Event) -> bool,
    class: Class,
    sizes: Arc<Mutex<Vec<usize>>>,
}

impl Picky {
    fn new(class: Class, is_bad: fn(&Event) -> bool) -> Self {
        Self {
            is_bad,
            class,
            sizes: Arc::default(),
        }
    }
}

impl Output for Picky {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.sizes.lock().unwrap().push(batch.len());
        if batch.iter().any(|event| (self.is_bad)(event)) {
            return Failure::new(self.class, "test:no", "no").into();
        }
        Outcome::Delivered.into()
    }
}

/// A queue in one segment, which holds this many events.
fn queue_of(events: u32, settings: &str) -> (Sim, Queue) {
    let sim = Sim::new();
    let settings =
        format!("[queues.default]\nsegment_size = '64MiB'\ndlq_segment_size = '64MiB'\n{settings}");
    let queue = open_with(&sim, &settings, Arc::default()).unwrap();
    apply(&queue, &Op::Enqueue((0..events).collect()));
    (sim, queue)
}

fn apply(queue: &Queue, op: &Op) {
    op.run_on(queue.clone(), &Arc::default()).unwrap();
}

fn assert_flat(cost_of: impl Fn(u32) -> u64) {
    let small = cost_of(100);
    let large = cost_of(1000);
    assert!(small > 0 && large < small * 2, "{small}, then {large}");
}

fn assert_linear(cost_of: impl Fn(u32) -> u64) {
    let small = cost_of(200);
    let large = cost_of(2000);
    assert!(small > 0 && large < small * 13, "{small}, then {large}");
}

/// The bytes that a follower reads in order to send twenty events that arrive one by one.
fn cost_of_a_trickle(sim: &Sim, queue: &Queue, forwarder: &mut InlineForwarder<Picky>) -> u64 {
    forwarder.visit().unwrap();
    let before = sim.bytes_read();
    let delivered = queue.snapshot().unwrap().totals.delivered;
    for n in 0..20 {
        apply(queue, &Op::Enqueue(vec![100_000 + n]));
        forwarder.visit().unwrap();
    }
    assert_eq!(queue.snapshot().unwrap().totals.delivered, delivered + 20);
    sim.bytes_read() - before
}

#[test]
fn a_follower_does_not_read_waiting_retries_again() {
    assert_flat(|events| {
        let (sim, queue) = queue_of(events, "max_tries = 0\nexpire_after = '7d'");
        let output = Picky::new(Class::Rejected, |event| number(event.meta.id) < 100_000);
        let mut forwarder = InlineForwarder::new(&queue, output, 1, FOLLOW);
        forwarder.visit().unwrap();
        assert_eq!(
            queue.snapshot().unwrap().count(Lane::Retry),
            u64::from(events)
        );
        cost_of_a_trickle(&sim, &queue, &mut forwarder)
    });
}

#[test]
fn a_follower_does_not_look_again_through_dead_letters_whose_blocker_has_expired() {
    assert_flat(|events| {
        let (sim, queue) = queue_of(events, "ordering = 'sequential'\nexpire_after = '1m'");
        apply(&queue, &Op::Hold((1..events).collect()));
        let output = Picky::new(Class::Rejected, |event| number(event.meta.id) == 0);
        let mut forwarder = InlineForwarder::new(&queue, output, 1, FOLLOW);
        forwarder.visit().unwrap();
        assert!(queue.snapshot().unwrap().blocked_by.is_some());
        sim.set_clock(Time::now().plus(Duration::from_secs(1000)));
        cost_of_a_trickle(&sim, &queue, &mut forwarder)
    });
}

#[test]
fn a_sequential_replay_with_rejections_is_read_a_few_times() {
    assert_linear(|events| {
        let settings = "ordering = 'sequential'\nmax_tries = 2\nretry_delay = '0s'";
        let (sim, queue) = queue_of(events, settings);
        apply(&queue, &Op::Hold((0..events).collect()));
        apply(&queue, &Op::Replay((0..events).collect()));
        let is_bad = |event: &Event| number(event.meta.id) % 20 == 7 && event.meta.tries == 0;
        let output = Picky::new(Class::Rejected, is_bad);
        let before = sim.bytes_read();
        InlineForwarder::new(&queue, output, 8, RunOptions::default())
            .visit()
            .unwrap();
        assert_eq!(
            queue.snapshot().unwrap().totals.delivered,
            u64::from(events)
        );
        sim.bytes_read() - before
    });
}

#[test]
fn an_event_that_draws_500_costs_a_few_requests_and_reads_only_those() {
    assert_linear(|events| {
        let (sim, queue) = queue_of(events, "");
        let output = Picky::new(Class::Unexplained, |event| number(event.meta.id) % 50 == 3);
        let sizes = output.sizes.clone();
        let before = sim.bytes_read();
        InlineForwarder::new(&queue, output, 1, RunOptions::default())
            .visit()
            .unwrap();
        let bad = u64::from(events / 50);
        assert_eq!(queue.snapshot().unwrap().count(Lane::Dead), bad);
        let requests = sizes.lock().unwrap().len() as u64;
        assert!(requests <= u64::from(events) + 20 * bad, "{requests}");
        sim.bytes_read() - before
    });
}

#[test]
fn scattered_holds_leave_full_batches_at_the_highest_concurrency() {
    let (_, queue) = queue_of(2000, "concurrency = 256");
    apply(&queue, &Op::Hold((0..2000).step_by(2).collect()));
    let output = Picky::new(Class::Rejected, |_| false);
    let sizes = output.sizes.clone();
    InlineForwarder::new(&queue, output, 250, RunOptions::default())
        .visit()
        .unwrap();
    assert_eq!(*sizes.lock().unwrap(), [250; 4]);
}

/// The bytes that a new process reads in one run.
fn cost_of_a_run(sim: &Sim, queue: &Queue, output: Picky) -> u64 {
    let before = sim.bytes_read();
    InlineForwarder::new(queue, output, 8, RunOptions::default())
        .visit()
        .unwrap();
    sim.bytes_read() - before
}

/// The queue with every segment removed behind its back. A run that opened one would report damage.
fn without_segments(sim: &Sim) -> Sim {
    let segments = sim.files().into_keys().filter(|it| it.ends_with(".seg"));
    segments.fold(sim.fork(), |sim, path| sim.tampered(&path, None))
}

#[test]
fn a_run_with_nothing_due_reads_no_segment() {
    let settings = "[queues.default]\nmax_tries = 0\nexpire_after = '7d'";
    let sim = Sim::new();
    let queue = open_with(&sim, settings, Arc::default()).unwrap();
    apply(&queue, &Op::Enqueue((0..20).collect()));
    apply(&queue, &Op::Schedule(vec![40], Time(1)));
    apply(&queue, &Op::Schedule((20..40).collect(), Time(1 << 45)));
    let rejecting = || Picky::new(Class::Rejected, |event| number(event.meta.id) < 40);
    cost_of_a_run(&sim, &queue, rejecting());
    let before = queue.snapshot().unwrap();
    assert_eq!(before.count(Lane::Retry), 40);

    let sim = without_segments(&sim);
    let heard = Arc::<Heard>::default();
    let queue = open_with(&sim, settings, heard.clone()).unwrap();
    cost_of_a_run(&sim, &queue, rejecting());
    assert_eq!(*heard.0.lock().unwrap(), [""; 0]);
    assert_eq!(queue.snapshot().unwrap(), before);
}

#[test]
fn events_behind_a_held_key_are_not_read_again_by_each_run() {
    // The key is held by a dead letter, and then by a retry.
    for tries in [1, 0] {
        assert_flat(|events| {
            let settings = format!("order_key = '.id[-6:] < \"56db\"'\nmax_tries = {tries}");
            let (sim, queue) = queue_of(events, &settings);
            let output = || Picky::new(Class::Rejected, |event| number(event.meta.id) == 0);
            cost_of_a_run(&sim, &queue, output());
            assert_eq!(queue.snapshot().unwrap().totals.delivered, 0);
            apply(&queue, &Op::Enqueue(vec![200_000]));
            let cost = cost_of_a_run(&sim, &queue, output());
            assert_eq!(queue.snapshot().unwrap().totals.delivered, 1);
            cost
        });
    }
}

#[test]
fn distinct_keys_are_read_once() {
    assert_linear(|events| {
        let (sim, queue) = queue_of(events, "order_key = '.id'\nconcurrency = 8");
        let cost = cost_of_a_run(&sim, &queue, Picky::new(Class::Rejected, |_| false));
        let delivered = queue.snapshot().unwrap().totals.delivered;
        assert_eq!(delivered, u64::from(events));
        cost
    });
}
