//! How the process's descriptors are divided, which also bounds its threads.

/// For the standard streams, the log, alerts, and whatever the parent process left open.
const SPARE: usize = 64;
/// A queue's folder, its locks, its scanners, a transaction, and its first connection.
const PER_WORKER: usize = 20;
/// The role and one connection.
const PER_RESIDENT: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// How many queues are visited at once.
    pub workers: usize,
    /// How many queues keep their role and their connections between visits.
    pub residents: usize,
    /// The descriptors for requests in flight, beyond each queue's first.
    pub sender_descriptors: usize,
}

impl Capacity {
    pub fn within(descriptors: usize) -> Self {
        let usable = descriptors.saturating_sub(SPARE);
        let workers = (usable / 12 * 5 / PER_WORKER).clamp(2, 64);
        let residents = (usable / 5 / PER_RESIDENT).clamp(1, 256);
        let left = usable.saturating_sub(workers * PER_WORKER + residents * PER_RESIDENT);
        Self {
            workers,
            residents,
            sender_descriptors: left.min(2048),
        }
    }
}

#[test]
fn the_usual_limit_allows_the_highest_concurrency_over_http() {
    let capacity = Capacity::within(1024);
    assert_eq!((capacity.workers, capacity.residents), (20, 32));
    assert!(capacity.sender_descriptors >= 256);
    assert_eq!(Capacity::within(usize::MAX).workers, 64);
    assert_eq!(Capacity::within(16).sender_descriptors, 0);
}
