//! Running an expression over many events on every core.

use std::num::NonZero;
use std::ops::Range;
use std::sync::LazyLock;
use std::thread;

use super::limits;

/// Fewer events than this would not pay for a thread.
const MIN_EVENTS_PER_THREAD: usize = 200;
/// Each thread's expression may take as much memory as the limits allow.
const MAX_THREADS: usize = 4;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// Divides `0..events` into stretches, and returns what `work` gives for each, in order.
///
/// An expression may recurse as deep as on the caller's thread, so its result does not depend on the division.
pub fn on_every_core<T: Send>(events: usize, work: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
    let wanted = (events / MIN_EVENTS_PER_THREAD).min(MAX_THREADS);
    if wanted < 2 {
        return vec![work(0..events)];
    }
    let threads = wanted.min(*CORES);
    let stretch = |n: usize| events * n / threads..events * (n + 1) / threads;
    let stack_bytes = limits::STACK_BYTES.get();
    let work_on = |n: usize| {
        limits::STACK_BYTES.set(stack_bytes);
        work(stretch(n))
    };
    thread::scope(|scope| {
        let spawn = |n: usize| {
            let builder = thread::Builder::new().stack_size(2 * stack_bytes);
            (n, builder.spawn_scoped(scope, move || work_on(n)))
        };
        let others: Vec<_> = (1..threads).map(spawn).collect();
        let mut results = vec![work_on(0)];
        for (n, other) in others {
            results.push(match other {
                Ok(thread) => thread.join().expect("an expression does not panic"),
                // No thread is to be had, so this one does the work.
                Err(_) => work_on(n),
            });
        }
        results
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_is_taken_once_in_order_and_with_the_callers_stack() {
        limits::STACK_BYTES.set(3 << 20);
        for events in [0, 1, 399, 400, 1001, 5000] {
            let parts = on_every_core(events, |stretch| (stretch, limits::STACK_BYTES.get()));
            assert!(parts.iter().all(|(_, stack)| *stack == 3 << 20));
            let taken = parts.into_iter().flat_map(|(stretch, _)| stretch);
            assert!(taken.eq(0..events));
        }
    }
}
