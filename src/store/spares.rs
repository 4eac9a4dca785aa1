//! Reading events into the memory of those that have been dealt with. Allocating afresh is a fifth of a drain's time.

use super::scan::{Frame, Scanned, Stored};

const MAX_SPARE_BYTES: usize = 1024;

pub struct Spares {
    events: Vec<Stored>,
    most: usize,
}

impl Spares {
    pub fn new(most: usize) -> Self {
        let events = Vec::new();
        Self { events, most }
    }

    #[inline]
    pub fn recycle(&mut self, stored: Stored) {
        let is_small = stored.event.payload.capacity() <= MAX_SPARE_BYTES
            && stored.span.bytes() <= MAX_SPARE_BYTES as u64;
        if is_small && self.events.len() < self.most {
            self.events.push(stored);
        }
    }

    /// Copies the event out of the scanner's buffer.
    #[inline]
    pub fn copy(&mut self, frame: Frame<'_>) -> Scanned<Stored> {
        let Some(Stored { mut event, .. }) = self.events.pop() else {
            return frame.to_stored();
        };
        event.arrival = frame.arrival;
        event.meta = frame.meta()?;
        event.payload.clear();
        event.payload.extend_from_slice(frame.payload);
        let span = frame.span;
        Ok(Stored { span, event })
    }
}
