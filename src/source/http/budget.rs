//! One limit on the memory that all the requests in progress hold: their bodies, their events and their answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::answer::Refusal;

#[derive(Clone)]
pub struct Budget {
    free_bytes: Arc<AtomicUsize>,
}

/// A part of the budget, which is given back when this is dropped.
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self {
            free_bytes: Arc::new(AtomicUsize::new(bytes)),
        }
    }

    /// Refuses rather than waits, since requests that wait for each other's memory could all wait for ever.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation, Refusal> {
        let mut reservation = Reservation {
            budget: self.clone(),
            bytes: 0,
        };
        reservation.grow(bytes)?;
        Ok(reservation)
    }
}

impl Reservation {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        let take = |free: usize| free.checked_sub(bytes);
        self.budget
            .free_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .map_err(|_| Refusal::busy())?;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let free_bytes = &self.budget.free_bytes;
        free_bytes.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

/// A value, and the reservation for its memory.
pub struct Reserved<T> {
    pub value: T,
    pub reservation: Reservation,
}

impl AsRef<[u8]> for Reserved<String> {
    fn as_ref(&self) -> &[u8] {
        self.value.as_bytes()
    }
}
