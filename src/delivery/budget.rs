//! The memory for events that are read ahead or in flight, shared by all the queues of a process.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::scheduler::BatchLimits;

/// Outputs make one more copy of what is in flight, and the two together stay under 64 MiB.
const LIMIT_BYTES: usize = 24 << 20;

pub struct Budget {
    limit: usize,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    bytes: usize,
    /// Whether some queue has gone past the limit, for one large event.
    is_overdrawn: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(LIMIT_BYTES)
    }
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            usage: Mutex::default(),
        }
    }

    pub fn share(&self) -> Share<'_> {
        Share {
            budget: self,
            bytes: 0,
            is_overdrawn: false,
        }
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What one queue has of the budget. Dropping it gives that back.
pub struct Share<'a> {
    budget: &'a Budget,
    bytes: usize,
    is_overdrawn: bool,
}

impl Share<'_> {
    /// Says how much the queue now holds.
    pub fn set(&mut self, bytes: usize) {
        let mut usage = self.budget.usage();
        usage.bytes = usage.bytes - self.bytes + bytes;
        self.bytes = bytes;
        if self.is_overdrawn && (bytes == 0 || usage.bytes <= self.budget.limit) {
            self.is_overdrawn = false;
            usage.is_overdrawn = false;
        }
    }

    /// Sets room aside for a batch whose first event has this size. Returns the limits that the
    /// room allows, or `None` if the batch must wait.
    ///
    /// A queue that holds nothing may always read a small batch, so a stalled endpoint that has
    /// the whole budget stops no other queue. One such queue at a time may read an event of any size.
    pub fn reserve(&mut self, first_bytes: usize, limits: BatchLimits) -> Option<BatchLimits> {
        let mut wanted = first_bytes;
        if limits.events > 1 {
            // Waiting for room is better than sending a batch that is needlessly small.
            wanted = wanted.max(limits.payload_bytes.min(self.budget.limit / 4));
        }
        let most = self.take(first_bytes, wanted)?;
        Some(BatchLimits {
            memory_bytes: limits.memory_bytes.min(most),
            ..limits
        })
    }

    /// Gives back what the queue has, for as much as it can get from `least` to `most` bytes. `None` if it must wait.
    pub fn exchange_for(&mut self, least: usize, most: usize) -> Option<usize> {
        self.set(0);
        let granted = self.take(least, most)?.min(most);
        if granted > self.bytes {
            self.set(granted);
        }
        Some(granted)
    }

    /// Sets aside `wanted`, or else `first_bytes`. Returns how much the queue may go on to use.
    fn take(&mut self, first_bytes: usize, wanted: usize) -> Option<usize> {
        let limit = self.budget.limit;
        let small_batch = limit / 96;
        let mut usage = self.budget.usage();
        let room = limit.saturating_sub(usage.bytes);
        let (reserved, most) = if wanted <= room {
            (wanted, room)
        } else if self.bytes > 0 {
            return None;
        } else if first_bytes <= small_batch.max(room) {
            (first_bytes, small_batch.max(room))
        } else if !usage.is_overdrawn {
            usage.is_overdrawn = true;
            self.is_overdrawn = true;
            (first_bytes, first_bytes)
        } else {
            return None;
        };
        usage.bytes += reserved;
        self.bytes += reserved;
        Some(most)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SINGLE: BatchLimits = BatchLimits {
        events: 1,
        payload_bytes: 1000,
        memory_bytes: 8000,
        spans: 1,
        isolates_raw: false,
        separates_keys: false,
    };

    #[test]
    fn a_queue_that_has_it_all_stops_itself_and_no_other() {
        let budget = Budget::new(9600);
        let mut stalled = budget.share();
        stalled.set(9600);
        assert!(stalled.reserve(1, SINGLE).is_none());
        let granted = budget.share().reserve(50, SINGLE).unwrap();
        assert_eq!(granted.memory_bytes, 100);
    }

    #[test]
    fn one_queue_at_a_time_reads_an_event_that_is_larger_than_the_budget() {
        let budget = Budget::new(9600);
        let mut first = budget.share();
        let mut second = budget.share();
        assert!(first.reserve(20_000, SINGLE).is_some());
        assert!(first.reserve(20_000, SINGLE).is_none());
        assert!(second.reserve(20_000, SINGLE).is_none());
        first.set(0);
        assert!(second.reserve(20_000, SINGLE).is_some());
    }
}
