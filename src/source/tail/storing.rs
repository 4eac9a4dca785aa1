//! Reading what the files of one log have gained, oldest first, and deciding when a last line or event is whole.

use std::ops::ControlFlow;
use std::time::Duration;

use super::batch::Part;
use super::carry_over::{CarryOver, Reading};
use super::clock::is_past;
use super::content::{Attempt, Obstacle, OpenFile};
use super::decision::ROTATION_WAIT;
use super::departures::Loss;
use super::feed::{self, Start};
use super::ledger::{LineStart, Progress};
use super::plan::Task;
use super::{Destination, Observer, Tail};
use crate::error::{Error, Kind, Result};
use crate::event::{Format, SOURCE_LABEL};
use crate::queue::Receipt;
use crate::source::stream::json::{self, Parsed};
use crate::source::stream::{self, Chunk, End, InputPosition, MULTILINE_WAIT};
use crate::sys::signals;

/// A last line with no newline is stored once its file has stood still for this long.
const LAST_LINE_WAIT: Duration = Duration::from_secs(24 * 60 * 60);
const SKIP_ADVICE: &str =
    "or give up that event with `spool tail FILE --skip-lines N`, where N is its last line";

/// A file that is being stored.
struct Job {
    file: OpenFile,
    number: u64,
    /// As it will be once the batch is committed.
    progress: Progress,
    skip_lines: u64,
    doubtful_bytes: u64,
}

impl<D: Destination> Tail<D> {
    /// Passes over the first `skip_lines`. `next` is the log's next file. The outer error is the queue's, and ends the look.
    pub(super) fn store_file(
        &mut self,
        task: &Task,
        next: Option<&Task>,
        skip_lines: u64,
        carry_over: &mut CarryOver,
        observer: &mut impl Observer,
    ) -> Result<Attempt<Reading>> {
        let (mut job, ends_line) = match self.open(task, skip_lines) {
            Ok(opened) => opened,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let may_go_on = (task.is_rotated || next.is_some())
            && ends_line
            && self.joins_lines()
            && skip_lines == 0;
        let hands_on = may_go_on && next.is_some_and(|it| self.is_unread(it));
        let end = match hands_on {
            true => End::Growing,
            false => self.end_of(&job, ends_line, may_go_on && next.is_none()),
        };
        let mut outcome = self.read(&mut job, end, carry_over, observer)?;
        if outcome.is_ok() && !job.progress.is_caught_up && !signals::is_stopping() {
            if hands_on {
                return Ok(self.hand_on(job, carry_over).map(|()| Reading::AllForNow));
            }
            if !ends_line && self.ends_with_json(&job) {
                outcome = self.read(&mut job, End::Final, carry_over, observer)?;
            }
        }
        Ok(
            outcome.map(|()| match task.is_rotated && !job.progress.is_caught_up {
                true => Reading::AwaitsWriter,
                false => Reading::AllForNow,
            }),
        )
    }

    fn joins_lines(&self) -> bool {
        self.options.multiline.is_some()
            && self
                .options
                .encoding
                .is_none_or(|it| it.is_ascii_compatible())
    }

    fn is_unread(&self, task: &Task) -> bool {
        task.number
            .is_none_or(|number| self.ledger.files[&number].is_unread())
    }

    /// Also says whether the file ends with a newline. An archive is taken to.
    fn open(&self, task: &Task, skip_lines: u64) -> Attempt<(Job, bool)> {
        let file = OpenFile::open(&task.file)?;
        let cannot_read = |cause| file.cannot_read(cause);
        let mut progress = match task.number {
            Some(number) => self.ledger.files[&number].clone(),
            None => {
                let content = file.content(self.begins_with_nul()).map_err(cannot_read)?;
                Progress {
                    identity: task.file.identity,
                    is_compressed: content.is_compressed,
                    leading_nuls: content.leading_nuls,
                    first_path: task.file.path.clone(),
                    first_born_at: task.file.identity.born_at,
                    ..Progress::default()
                }
            }
        };
        progress.path = task.file.path.clone();
        progress.log = task.log.clone();
        progress.stamp = file.stamp;
        progress.is_rotated = task.is_rotated;
        progress.is_caught_up = false;
        progress.is_gone = false;
        let last_text = file.last_text().map_err(cannot_read)?;
        let ends_line = progress.is_compressed || last_text.is_some_and(|(byte, _)| byte == b'\n');
        let job = Job {
            file,
            number: task
                .number
                .unwrap_or_else(|| self.batch.next_number(&self.ledger)),
            progress,
            skip_lines,
            doubtful_bytes: task.doubtful_bytes,
        };
        Ok((job, ends_line))
    }

    /// `awaits_successor` is set if the log's next file, which is empty so far, may continue the last event.
    fn end_of(&self, job: &Job, ends_line: bool, awaits_successor: bool) -> End {
        let progress = &job.progress;
        let stamp = progress.stamp;
        let is_left = progress.is_rotated && self.clock.age(stamp.changed_at) >= ROTATION_WAIT;
        let idle_for = self.clock.age(stamp.modified_at);
        let is_fresh = idle_for < MULTILINE_WAIT;
        let is_finished = is_past(stamp.modified_at) && idle_for >= LAST_LINE_WAIT;
        if is_left || is_finished || (progress.is_compressed && !(awaits_successor && is_fresh)) {
            End::Final
        } else if ends_line && !is_fresh {
            End::Quiet
        } else {
            End::Growing
        }
    }

    /// Whether what is left of the file is one object or array, to which a newline would add nothing.
    fn ends_with_json(&self, job: &Job) -> bool {
        let progress = &job.progress;
        if self.options.format != Format::Json || !progress.header.is_empty() {
            return false;
        }
        if self.options.splits_arrays && progress.restart.lines_before < progress.stored_lines {
            // The rest may be an element of an array that is still open.
            return false;
        }
        let rest = feed::unstored_text(&job.file, progress).unwrap_or_default();
        let rest = rest.trim_ascii();
        matches!(rest.first(), Some(b'{' | b'[')) && json::parse(rest) == Parsed::Value(rest.len())
    }

    /// Leaves the file's last event to be stored with the start of the next file.
    fn hand_on(&self, job: Job, carry_over: &mut CarryOver) -> Attempt<()> {
        let Job {
            file,
            number,
            mut progress,
            ..
        } = job;
        let text =
            feed::unstored_text(&file, &progress).map_err(|cause| file.cannot_read(cause))?;
        if !progress.is_compressed
            && !file
                .holds(progress.leading_nuls, &progress.fingerprint)
                .unwrap_or(false)
        {
            return Err(Obstacle::Moved);
        }
        let before = carry_over.text.len();
        carry_over.text.extend(text);
        if !carry_over.text.ends_with(b"\n") {
            carry_over.text.push(b'\n');
        }
        progress.stored_lines += count_lines(&carry_over.text[before..]);
        progress.restart = LineStart {
            offset: progress.fingerprint.length,
            lines_before: progress.stored_lines,
        };
        progress.is_caught_up = true;
        carry_over.finishes.push((number, progress));
        Ok(())
    }

    fn read(
        &mut self,
        job: &mut Job,
        end: End,
        carry_over: &mut CarryOver,
        observer: &mut impl Observer,
    ) -> Result<Attempt<()>> {
        let mut options = self.options.clone();
        options.skip = job.progress.stored().max(InputPosition {
            lines: job.skip_lines,
            events: 0,
        });
        if let Some(name) = &options.file_label {
            options
                .labels
                .insert(name.clone(), job.progress.first_path.clone());
        }
        let start = Start {
            earlier_header: &carry_over.header,
            earlier_text: &carry_over.text,
        };
        let (reader, readings) = match feed::open(&job.file, &mut job.progress, start, end, options)
        {
            Ok(opened) => opened,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        // Nothing is stored twice if the files have only a header in common.
        if std::mem::take(&mut job.doubtful_bytes) > job.progress.own_header_bytes() {
            observer.lost(&Loss::doubt(&job.progress.path));
        }
        carry_over.header.clone_from(&job.progress.header);
        let earlier_lines = count_lines(&carry_over.text);
        let mut outcome = Ok(Ok(()));
        stream::read_ahead(reader, |chunk| {
            count_from_own_start(chunk, earlier_lines);
            let mut part = Part {
                number: job.number,
                before: job.progress.clone(),
                chunk: std::mem::take(chunk),
                readings: readings.clone(),
                end,
                splits_arrays: self.options.splits_arrays,
                finishes: Vec::new(),
            };
            // The reader is told by this that the input has ended.
            chunk.ending.clone_from(&part.chunk.ending);
            if !part.chunk.frames.is_empty() {
                part.finishes = std::mem::take(&mut carry_over.finishes);
                carry_over.text.clear();
            }
            outcome = self.store_part(job, part, chunk, observer);
            if let (Ok(Ok(())), Some(Err(error))) = (&outcome, chunk.ending.take()) {
                outcome = Ok(Err(error));
            }
            match matches!(outcome, Ok(Ok(()))) && !signals::is_stopping() {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
        Ok(
            outcome?.map_err(|error| match readings.lock().was_truncated {
                true => Obstacle::Moved,
                false => Obstacle::Failed(with_position(error, &job.progress)),
            }),
        )
    }

    /// Adds the part to the batch, and commits that if it is due. `spare` gets the memory of the committed events.
    /// The inner error is about this file.
    fn store_part(
        &mut self,
        job: &mut Job,
        part: Part,
        spare: &mut Chunk,
        observer: &mut impl Observer,
    ) -> Result<Result<()>> {
        let count = part.chunk.frames.len();
        let after = part.after(count);
        let has_ended = matches!(part.chunk.ending, Some(Ok(())));
        let is_known = self.ledger.files.get(&job.number) == Some(&after);
        if count == 0 && (!has_ended || after.fingerprint.length == 0) {
            return Ok(Ok(()));
        }
        part.readings.lock().forget_before(part.before.restart);
        job.progress = after;
        if count == 0 && is_known {
            return Ok(Ok(()));
        }
        let max_bytes = self.destination.max_bytes().unwrap_or(u64::MAX);
        let may_never_fit = part.chunk.frames.byte_len() as u64 > max_bytes;
        if may_never_fit || !has_ended {
            self.commit_batch(observer)?;
        }
        self.batch.push(part);
        if has_ended && !may_never_fit && !self.batch.is_full() {
            return Ok(Ok(()));
        }
        let Some((receipt, offered)) = self.offer_batch(observer)? else {
            return Ok(Ok(()));
        };
        spare.frames = offered.frames;
        let Some(refusal) = receipt.refusal else {
            return Ok(Ok(()));
        };
        let bytes = spare.frames.start_of(receipt.taken + 1) - spare.frames.start_of(receipt.taken);
        if refusal.kind != Kind::QueueFull || bytes as u64 <= max_bytes {
            return Err(refusal);
        }
        job.progress = self.ledger.files[&job.number].clone();
        let max = bytesize::ByteSize(max_bytes);
        let message = format!(
            "{}: an event is larger than the queue's max_size ({max})",
            job.progress.path
        );
        Ok(Err(
            Error::new(Kind::TooLarge, message).hint("raise max_size in spool.toml")
        ))
    }

    fn offer_batch(&mut self, observer: &mut impl Observer) -> Result<Option<(Receipt, Chunk)>> {
        let source = self.options.labels.get(SOURCE_LABEL).map(String::as_str);
        self.batch
            .commit(&mut self.destination, &mut self.ledger, source, observer)
    }

    pub(super) fn commit_batch(&mut self, observer: &mut impl Observer) -> Result<()> {
        let refusal = self
            .offer_batch(observer)?
            .and_then(|(receipt, _)| receipt.refusal);
        refusal.map_or(Ok(()), Err)
    }
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// Takes the lines that an earlier generation handed on out of the chunk's positions.
fn count_from_own_start(chunk: &mut Chunk, earlier_lines: u64) {
    if earlier_lines > 0 {
        for position in chunk.marks.iter_mut().chain([&mut chunk.end]) {
            position.lines = position.lines.saturating_sub(earlier_lines);
        }
    }
}

fn with_position(mut error: Error, progress: &Progress) -> Error {
    error.message += &match progress.stored_lines {
        _ if progress.is_unread() => "; none of it is stored".to_owned(),
        lines => format!("; it is stored up to line {lines}"),
    };
    if let (Kind::TooLarge, Some(hint)) = (error.kind, &mut error.hint) {
        *hint += &format!("; {SKIP_ADVICE}");
    }
    error
}
