//! Committing the events of many files together with their positions.

use std::collections::BTreeMap;

use super::feed::{Readings, SharedReadings};
use super::ledger::{Change, Ledger, Progress};
use super::{Destination, Observer};
use crate::error::Result;
use crate::queue::{Bookmark, NewEvents, Receipt};
use crate::source::stream::{Chunk, End, InputPosition};

/// A batch is committed once it has this many bytes of events, or this many files. Each commit reads all bookmarks.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_FILES: usize = 10_000;

/// What was read from one file, and is yet to be committed.
pub struct Part {
    pub number: u64,
    /// The file's position without these events.
    pub before: Progress,
    pub chunk: Chunk,
    pub readings: SharedReadings,
    pub end: End,
    pub splits_arrays: bool,
    /// The earlier generations whose last lines are in the first event, as they stand once that is stored.
    pub finishes: Vec<(u64, Progress)>,
}

impl Part {
    /// The file's position after the first `taken` events.
    pub fn after(&self, taken: usize) -> Progress {
        let readings = self.readings.lock();
        let chunk = &self.chunk;
        let is_whole = taken == chunk.marks.len();
        let reached = match chunk.marks[..taken].last() {
            _ if is_whole => chunk.end,
            Some(mark) => *mark,
            None => InputPosition::default(),
        };
        let stored = reached.max(self.before.stored());
        let mut progress = Progress {
            stored_lines: stored.lines,
            stored_events: stored.events,
            fingerprint: readings.fingerprint().clone(),
            ..self.before.clone()
        };
        self.move_restart(&mut progress, &readings, is_whole);
        let has_ended = is_whole && matches!(chunk.ending, Some(Ok(())));
        let is_at_end = progress.restart.offset == progress.fingerprint.length;
        progress.is_caught_up = has_ended && (is_at_end || self.end == End::Final);
        progress
    }

    fn move_restart(&self, progress: &mut Progress, readings: &Readings, is_whole: bool) {
        let restart = if self.splits_arrays {
            // A reader that began inside an array would not know its elements for what they are.
            let line = self.chunk.line_between_arrays.filter(|_| is_whole);
            line.and_then(|line| {
                readings
                    .line_start(line)
                    .filter(|it| it.lines_before == line)
            })
        } else {
            readings.line_start(progress.stored_lines)
        };
        progress.restart = restart.unwrap_or(progress.restart);
    }
}

#[derive(Default)]
pub struct Batch {
    parts: Vec<Part>,
    bytes: usize,
    /// One more than the highest number of a file in it.
    next_number: u64,
}

impl Batch {
    pub fn push(&mut self, part: Part) {
        self.bytes += part.chunk.frames.byte_len();
        self.next_number = self.next_number.max(part.number + 1);
        self.parts.push(part);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES || self.parts.len() >= BATCH_FILES
    }

    /// The number for a file that is new.
    pub fn next_number(&self, ledger: &Ledger) -> u64 {
        self.next_number.max(ledger.next_number)
    }

    /// Leaves the batch empty. Returns the receipt and the events that were offered, unless there was nothing to commit.
    pub fn commit(
        &mut self,
        destination: &mut impl Destination,
        ledger: &mut Ledger,
        source: Option<&str>,
        observer: &mut impl Observer,
    ) -> Result<Option<(Receipt, Chunk)>> {
        let mut parts = std::mem::take(self).parts;
        let Some(mut offered) = gather_events(&mut parts) else {
            return Ok(None);
        };
        let has_events = !offered.frames.is_empty();
        let expected = ledger.current(&bookmarks_after(&parts, offered.frames.len(), ledger));
        let events = NewEvents {
            frames: &mut offered.frames,
            source,
            is_indivisible: false,
            obeys_mode: has_events,
        };
        let mut next = Vec::new();
        let receipt = destination.commit(events, &expected, |taken| {
            next = bookmarks_after(&parts, taken, ledger);
            next.clone()
        })?;
        for bookmark in next {
            ledger.apply(bookmark)?;
        }
        if has_events {
            observer.stored(&offered, &receipt)?;
        }
        Ok(Some((receipt, offered)))
    }
}

/// Moves the events of all parts, and what is to be said of them, into one chunk.
fn gather_events(parts: &mut [Part]) -> Option<Chunk> {
    let mut all = Chunk {
        frames: std::mem::take(&mut parts.first_mut()?.chunk.frames),
        ..Chunk::default()
    };
    for Part { chunk, .. } in parts {
        for n in 0..chunk.frames.len() {
            all.frames.push_from(&chunk.frames, n);
        }
        all.problems.append(&mut chunk.problems);
        all.mismatches.append(&mut chunk.mismatches);
    }
    Some(all)
}

/// The bookmarks that go with the first `taken` events of the parts.
fn bookmarks_after(parts: &[Part], mut taken: usize, ledger: &Ledger) -> Vec<Bookmark> {
    let mut files = BTreeMap::new();
    for part in parts {
        let count = part.chunk.marks.len();
        if taken > 0 {
            files.extend(part.finishes.iter().cloned());
        }
        files.insert(part.number, part.after(taken.min(count)));
        match taken.checked_sub(count) {
            Some(rest) => taken = rest,
            None => break,
        }
    }
    let changes = files
        .into_iter()
        .map(|(number, it)| Change::File(number, Some(it)));
    ledger.bookmarks_for(&Vec::from_iter(changes))
}
