//! Storing what one file has gained, each chunk in one commit with the file's bookmark.

use std::ops::ControlFlow;
use std::time::Duration;

use super::content::{Attempt, Obstacle, OpenFile};
use super::feed::{self, Readings, SharedReadings};
use super::ledger::{Change, Progress};
use super::listing::age;
use super::plan::Task;
use super::{Destination, Observer, Tail};
use crate::error::{Error, Kind, Result};
use crate::event::SOURCE_LABEL;
use crate::queue::NewEvents;
use crate::source::stream::{self, Chunk, End, InputPosition, MULTILINE_WAIT};
use crate::sys::signals;

/// After a rotation, the writer has this long to finish its last line in the old file.
const ROTATION_WAIT: Duration = Duration::from_secs(2);

/// A file that is being stored.
struct Job {
    number: u64,
    /// As it is committed, but for what was learnt on opening the file.
    progress: Progress,
    end: End,
    readings: SharedReadings,
}

impl<D: Destination> Tail<D> {
    /// Passes over the first `skip_lines`. The outer error is the queue's, and ends the look.
    pub(super) fn store_file(
        &mut self,
        task: &Task,
        skip_lines: u64,
        observer: &mut impl Observer,
    ) -> Result<Attempt<()>> {
        let number = task.number.unwrap_or(self.ledger.next_number);
        let first = self.read_once(task, number, skip_lines, observer)?;
        let Some(progress) = self.ledger.files.get(&number) else {
            return Ok(first);
        };
        if first.is_err() || !task.is_rotated || progress.is_caught_up || signals::is_stopping() {
            return Ok(first);
        }
        // Its last line is unfinished. Waiting for it here keeps it ahead of the lines of newer files.
        std::thread::sleep(ROTATION_WAIT.saturating_sub(age(progress.stamp.changed_at)));
        self.read_once(task, number, skip_lines, observer)
    }

    fn read_once(
        &mut self,
        task: &Task,
        number: u64,
        skip_lines: u64,
        observer: &mut impl Observer,
    ) -> Result<Attempt<()>> {
        let (mut job, reader) = match self.open(task, number, skip_lines) {
            Ok(opened) => opened,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let mut committed = Ok(());
        let mut ending = None;
        stream::read_ahead(reader, |chunk| {
            committed = self.commit_chunk(&mut job, chunk, observer);
            ending = chunk.ending.take();
            match committed.is_ok() && !signals::is_stopping() {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
        committed?;
        Ok(match ending {
            Some(Err(_)) if job.readings.lock().was_truncated => Err(Obstacle::Moved),
            Some(Err(error)) => Err(Obstacle::Failed(with_position(error, &job.progress))),
            _ => Ok(()),
        })
    }

    fn open(&self, task: &Task, number: u64, skip_lines: u64) -> Attempt<(Job, stream::Reader)> {
        let file = OpenFile::open(&task.file)?;
        let mut progress = match self.ledger.files.get(&number) {
            Some(progress) => progress.clone(),
            None => {
                let content = file.content(self.begins_with_nul());
                let content = content.map_err(|cause| file.cannot_read(cause))?;
                Progress {
                    identity: task.file.identity,
                    is_compressed: content.is_compressed,
                    leading_nuls: content.leading_nuls,
                    ..Progress::default()
                }
            }
        };
        progress.path = task.file.path.clone();
        progress.stamp = file.stamp;
        progress.is_rotated = task.is_rotated;
        progress.is_caught_up = false;
        progress.is_gone = false;
        let is_left = task.is_rotated && age(file.stamp.changed_at) >= ROTATION_WAIT;
        let end = if progress.is_compressed || is_left {
            End::Final
        } else if age(file.stamp.modified_at) >= MULTILINE_WAIT {
            End::Quiet
        } else {
            End::Growing
        };
        let mut options = self.options.clone();
        options.skip = stored_position(&progress).max(InputPosition {
            lines: skip_lines,
            events: 0,
        });
        if let Some(name) = &options.file_label {
            options.labels.insert(name.clone(), progress.path.clone());
        }
        let (reader, readings) = feed::open(&file, &progress, end, options)?;
        let job = Job {
            number,
            progress,
            end,
            readings,
        };
        Ok((job, reader))
    }

    fn commit_chunk(
        &mut self,
        job: &mut Job,
        chunk: &mut Chunk,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let count = chunk.frames.len();
        let has_ended = matches!(chunk.ending, Some(Ok(())));
        if count == 0 && (!has_ended || job.readings.lock().fingerprint().length == 0) {
            return Ok(());
        }
        let mut frames = std::mem::take(&mut chunk.frames);
        let splits_arrays = self.options.splits_arrays;
        let change_after = |job: &mut Job, taken: usize| {
            let mut readings = job.readings.lock();
            let progress = &mut job.progress;
            advance(progress, &mut readings, chunk, taken, splits_arrays);
            let is_at_end = progress.restart.offset == progress.fingerprint.length;
            progress.is_caught_up =
                has_ended && taken == count && (is_at_end || job.end == End::Final);
            Change::File(job.number, Some(progress.clone()))
        };
        if count == 0 {
            let change = change_after(job, 0);
            let is_same = self.ledger.files.get(&job.number) == Some(&job.progress);
            return if is_same {
                Ok(())
            } else {
                self.commit(&[change])
            };
        }
        let keys = self.ledger.bookmarks_for(&Change::File(job.number, None));
        let expected = self.ledger.current(&keys);
        let events = NewEvents {
            frames: &mut frames,
            source: self.options.labels.get(SOURCE_LABEL).map(String::as_str),
            is_indivisible: false,
            obeys_mode: true,
        };
        let mut next = Vec::new();
        let receipt = self.destination.commit(events, &expected, |taken| {
            next = self.ledger.bookmarks_for(&change_after(job, taken));
            next.clone()
        })?;
        for bookmark in next {
            self.ledger.apply(bookmark)?;
        }
        chunk.frames = frames;
        observer.stored(chunk, &receipt)?;
        receipt.refusal.map_or(Ok(()), Err)
    }
}

fn stored_position(progress: &Progress) -> InputPosition {
    InputPosition {
        lines: progress.stored_lines,
        events: progress.stored_events,
    }
}

/// Moves `progress` past the first `taken` events of `chunk`.
fn advance(
    progress: &mut Progress,
    readings: &mut Readings,
    chunk: &Chunk,
    taken: usize,
    splits_arrays: bool,
) {
    let is_whole = taken == chunk.marks.len();
    let reached = match chunk.marks[..taken].last() {
        _ if is_whole => chunk.end,
        Some(mark) => *mark,
        None => InputPosition::default(),
    };
    let stored = reached.max(stored_position(progress));
    progress.stored_lines = stored.lines;
    progress.stored_events = stored.events;
    progress.fingerprint = readings.fingerprint().clone();
    let restart = if splits_arrays {
        // A reader that began inside an array would not know its elements for what they are.
        let line = chunk.line_between_arrays.filter(|_| is_whole);
        line.and_then(|line| {
            readings
                .take_line_start(line)
                .filter(|it| it.lines_before == line)
        })
    } else {
        readings.take_line_start(stored.lines)
    };
    progress.restart = restart.unwrap_or(progress.restart);
}

fn with_position(mut error: Error, progress: &Progress) -> Error {
    error.message += &match progress.stored_lines {
        0 if progress.stored_events == 0 => "; none of it is stored".to_owned(),
        lines => format!("; it is stored up to line {lines}"),
    };
    if let (Kind::TooLarge, Some(hint)) = (error.kind, &mut error.hint) {
        *hint += "; or give up that event with `spool tail FILE --skip-lines N`, where N is its last line";
    }
    error
}
