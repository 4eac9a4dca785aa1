//! Handing the rest of a file to the stream reader, while noting where its lines begin and what has been read.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use memchr::{memchr_iter, memrchr};

use super::content::{Attempt, Obstacle, OpenFile};
use super::fingerprint::{Fingerprint, Trail};
use super::header;
use super::ledger::{LineStart, Progress};
use crate::source::stream::{End, ReadOptions, Reader, Remainder, Source, text_in};

/// Every line's start is noted in this much of the end of a plain file.
const EXACT_END_BYTES: u64 = 256 << 10;

/// What the reading thread has found out. It may be ahead of what is being committed.
pub struct Readings {
    trail: Trail,
    /// Where the last line of each read begins.
    line_starts: VecDeque<LineStart>,
    /// From this offset on, the start of every line is noted, so that what is left at the end is known exactly.
    notes_all_from: u64,
    lines: u64,
    is_in_line: bool,
    /// The two bytes of a newline, if the content is UTF-16.
    wide_newline: Option<[u8; 2]>,
    /// Whether the file was truncated while it was read.
    pub was_truncated: bool,
}

impl Readings {
    pub fn fingerprint(&self) -> &Fingerprint {
        &self.trail.fingerprint
    }

    /// The last line start that is noted with no more than `lines` before it.
    pub fn line_start(&self, lines: u64) -> Option<LineStart> {
        let count = self
            .line_starts
            .partition_point(|it| it.lines_before <= lines);
        Some(self.line_starts[count.checked_sub(1)?])
    }

    pub fn forget_before(&mut self, start: LineStart) {
        let count = self
            .line_starts
            .partition_point(|it| it.offset < start.offset);
        self.line_starts.drain(..count);
    }

    fn push(&mut self, bytes: &[u8]) {
        let (newlines, last) = match self.wide_newline {
            None if self.trail.offset + bytes.len() as u64 > self.notes_all_from => {
                for newline in memchr_iter(b'\n', bytes) {
                    self.lines += 1;
                    self.note_line_start(self.trail.offset + newline as u64 + 1);
                }
                self.is_in_line = !bytes.ends_with(b"\n");
                return self.trail.push(bytes);
            }
            None => (memchr_iter(b'\n', bytes).count(), memrchr(b'\n', bytes)),
            Some(newline) => {
                let ends = self.ends_of_wide(newline, bytes);
                (ends.len(), ends.last().copied())
            }
        };
        self.lines += newlines as u64;
        if let Some(last) = last {
            self.note_line_start(self.trail.offset + last as u64 + 1);
        }
        self.is_in_line = last != Some(bytes.len() - 1);
        self.trail.push(bytes);
    }

    /// The index of the second byte of each newline. The first may have come in the read before.
    fn ends_of_wide(&self, newline: [u8; 2], bytes: &[u8]) -> Vec<usize> {
        let before = |index: usize| match index {
            0 => self.trail.window.last().copied(),
            _ => Some(bytes[index - 1]),
        };
        let first = usize::from(self.trail.offset.is_multiple_of(2));
        let second_bytes = (first..bytes.len()).step_by(2);
        second_bytes
            .filter(|index| bytes[*index] == newline[1] && before(*index) == Some(newline[0]))
            .collect()
    }

    fn note_line_start(&mut self, offset: u64) {
        self.line_starts.push_back(LineStart {
            offset,
            lines_before: self.lines,
        });
    }

    /// A last line with no newline counts as a line. Whatever is still added to the file then begins another.
    fn end_last_line(&mut self) {
        if std::mem::take(&mut self.is_in_line) {
            self.lines += 1;
            self.note_line_start(self.trail.offset);
        }
    }
}

#[derive(Clone)]
pub struct SharedReadings(Arc<Mutex<Readings>>);

impl SharedReadings {
    pub fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Feed {
    content: Box<dyn Read + Send>,
    /// The file and its leading NULs, if it is plain and so may be truncated.
    plain: Option<(OpenFile, u64)>,
    end: End,
    readings: SharedReadings,
}

impl Read for Feed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        let mut readings = self.readings.lock();
        // If what came before is still there after this read, these bytes continue it.
        if let Some((file, leading_nuls)) = &self.plain
            && file.window(*leading_nuls, readings.trail.offset)? != readings.trail.window
        {
            readings.was_truncated = true;
            return Err(io::Error::other("it was truncated"));
        }
        if count > 0 {
            readings.push(&buffer[..count]);
        } else if self.end == End::Final && !buffer.is_empty() {
            readings.end_last_line();
        }
        Ok(count)
    }
}

/// What the generation before has left for a file that is read from its start.
pub struct Start<'a> {
    pub earlier_header: &'a [u8],
    /// Lines to be read ahead of the file's own.
    pub earlier_text: &'a [u8],
}

/// What has been read of the file, after the lines that are stored.
pub fn unstored_text(file: &OpenFile, progress: &Progress) -> io::Result<Vec<u8>> {
    let restart = progress.restart;
    let content: Box<dyn Read> = if progress.is_compressed {
        let mut content = file.content(false)?.reader;
        io::copy(&mut (&mut content).take(restart.offset), &mut io::sink())?;
        content
    } else {
        Box::new(file.bytes_from(progress.leading_nuls + restart.offset))
    };
    let mut rest = BufReader::new(content.take(progress.fingerprint.length - restart.offset));
    for _ in restart.lines_before..progress.stored_lines {
        rest.skip_until(b'\n')?;
    }
    let mut text = Vec::new();
    rest.read_to_end(&mut text)?;
    Ok(text)
}

/// A reader of what follows `progress.restart`.
pub fn open(
    file: &OpenFile,
    progress: &mut Progress,
    start: Start<'_>,
    end: End,
    mut options: ReadOptions,
) -> Attempt<(Reader, SharedReadings)> {
    let cannot_read = |cause| file.cannot_read(cause);
    let begins_with_nul = options.encoding == Some(UTF_16BE);
    let (is_compressed, nuls) = (progress.is_compressed, progress.leading_nuls);
    let from_start = || -> io::Result<Box<dyn Read + Send>> {
        Ok(match is_compressed {
            true => file.content(begins_with_nul)?.reader,
            false => Box::new(file.bytes_from(nuls)),
        })
    };
    let restart = progress.restart;
    let mut head = Vec::new();
    from_start()
        .and_then(|it| it.take(3).read_to_end(&mut head))
        .map_err(cannot_read)?;
    if let Some((encoding, _)) = Encoding::for_bom(&head)
        && encoding != encoding_rs::UTF_8
    {
        options.encoding = Some(encoding);
    } else if head == "\u{feff}".as_bytes() {
        options.encoding = None;
    }
    if progress.is_compressed && restart.offset == 0 {
        // An archive's checksum is at its end. One that is cut short may still be being written.
        let checked = from_start().and_then(|mut it| io::copy(&mut it, &mut io::sink()));
        if let Err(cause) = checked
            && cause.kind() != io::ErrorKind::UnexpectedEof
        {
            return Err(cannot_read(cause));
        }
    }
    let mut header = None;
    options.choose_format(&progress.path);
    if let Some(table) = &options.csv {
        let text = text_in(options.encoding, from_start().map_err(cannot_read)?);
        header = header::settle(text, progress, start.earlier_header, table)
            .map_err(Obstacle::Failed)?;
    }
    let mut trail = Trail {
        fingerprint: progress.fingerprint.clone(),
        ..Trail::default()
    };
    let mut notes_all_from = u64::MAX;
    let content: Box<dyn Read + Send> = if progress.is_compressed {
        let mut content = from_start().map_err(cannot_read)?;
        if !trail
            .read_to(restart.offset, &mut content)
            .map_err(cannot_read)?
        {
            return Err(Obstacle::Moved);
        }
        content
    } else {
        trail.offset = restart.offset;
        trail.window = file.window(nuls, restart.offset).map_err(cannot_read)?;
        // This comes after the window is read, so that the window is known to be of the right content.
        if !file
            .holds(nuls, &progress.fingerprint)
            .map_err(cannot_read)?
        {
            return Err(Obstacle::Moved);
        }
        let text_end = file
            .last_text()
            .map_err(cannot_read)?
            .map_or(0, |(_, end)| end);
        let mut length = text_end.saturating_sub(nuls);
        if wide_newline(options.encoding).is_some() {
            length = length.next_multiple_of(2);
        }
        notes_all_from = length.saturating_sub(EXACT_END_BYTES);
        Box::new(
            file.bytes_from(nuls + restart.offset)
                .take(length.saturating_sub(restart.offset)),
        )
    };
    let readings = SharedReadings(Arc::new(Mutex::new(Readings {
        trail,
        line_starts: VecDeque::new(),
        notes_all_from,
        lines: restart.lines_before,
        is_in_line: false,
        wide_newline: wide_newline(options.encoding),
        was_truncated: false,
    })));
    let feed = Feed {
        content,
        plain: (!progress.is_compressed).then(|| (file.clone(), progress.leading_nuls)),
        end,
        readings: readings.clone(),
    };
    let source = Source::Remainder(Box::new(Remainder {
        name: progress.path.clone(),
        content: Box::new(io::Cursor::new(start.earlier_text.to_vec()).chain(feed)),
        lines_before: restart.lines_before,
        header,
        end,
    }));
    Ok((Reader::new(vec![source], options), readings))
}

fn wide_newline(encoding: Option<&'static Encoding>) -> Option<[u8; 2]> {
    match encoding? {
        encoding if encoding == UTF_16LE => Some(*b"\n\0"),
        encoding if encoding == UTF_16BE => Some(*b"\0\n"),
        _ => None,
    }
}
