//! The entries of one file, as events.

use std::borrow::Cow;
use std::io;

use jiff::Timestamp;
use serde::Serialize;

use super::cbor::{self, Decimals};
use super::checkpoint::{self, Checkpoint};
use super::find::Found;
use super::page::{self, Page};
use super::segment::{self, Fields, Segment};
use super::window::Window;
use super::{Next, Problem, TOO_LARGE};
use crate::error::{Error, Result};
use crate::event::{Event, Fault, Format, Id, Labels, Meta, Reason, Time, clip};
use crate::queue::Bookmark;
use crate::queue::Reporter;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Logstash's reasons often quote the whole event, with the endpoint's answer after it.
const MAX_REASON_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Options {
    pub max_event_bytes: usize,
    pub decimals: Decimals,
    pub includes_acked: bool,
}

impl Options {
    /// An entry is larger than its event, by class names and a reason.
    fn max_entry_bytes(self) -> usize {
        2 * self.max_event_bytes + (1 << 20)
    }
}

enum File {
    Segment(Segment),
    Page(Page),
}

#[derive(Default, Serialize)]
struct Origin<'a> {
    file: Cow<'a, str>,
    offset: u64,
    pipeline: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    plugin_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plugin_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    entry_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acked: Option<bool>,
}

pub struct Letters<'a> {
    found: &'a Found,
    options: Options,
    reporter: &'a dyn Reporter,
    file: File,
    pipeline: String,
    checkpoint: Option<Checkpoint>,
    /// What tells this file from others, whatever it is renamed to and however it grows. `None` if it has no entry.
    pub source: Option<Id>,
    entry: Vec<u8>,
    /// The last entry that was read.
    offset: u64,
    number: u64,
    modified: Time,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

fn name_in(bytes: &[u8]) -> String {
    clip(&String::from_utf8_lossy(bytes), MAX_NAME_BYTES)
}

fn time_in(text: &[u8]) -> Option<Time> {
    std::str::from_utf8(text)
        .ok()?
        .trim_matches('"')
        .parse::<Timestamp>()
        .ok()
        .map(Time::from)
}

fn without_middle(text: &str) -> String {
    if text.len() <= MAX_REASON_BYTES {
        return text.to_owned();
    }
    clip(text, MAX_REASON_BYTES / 2)
        + &text[text.ceil_char_boundary(text.len() - MAX_REASON_BYTES / 2)..]
}

impl<'a> Letters<'a> {
    /// `None` if the file has gone since it was found, as a running Logstash's files do.
    pub fn open(
        found: &'a Found,
        options: Options,
        reporter: &'a dyn Reporter,
    ) -> Result<Option<Self>> {
        let is_gone = |cause: &io::Error| cause.kind() == io::ErrorKind::NotFound;
        let window = match Window::open(&found.path) {
            Err(cause) if is_gone(&cause) => {
                reporter.warn(&format!(
                    "{} was renamed or deleted just now; run this again",
                    found.path.display()
                ));
                return Ok(None);
            }
            other => other.map_err(|cause| Error::io("open", &found.path, cause))?,
        };
        let file = match found.is_page {
            true => File::Page(Page::new(window, options.max_entry_bytes())),
            false => File::Segment(Segment {
                window,
                at: 1,
                max_entry_bytes: options.max_entry_bytes(),
            }),
        };
        let modified = found
            .path
            .metadata()
            .and_then(|about| about.modified())
            .ok()
            .and_then(|at| Timestamp::try_from(at).ok());
        let mut letters = Self {
            found,
            options,
            reporter,
            file,
            pipeline: found.pipeline(),
            checkpoint: found
                .number
                .filter(|_| found.is_page)
                .and_then(|page| Checkpoint::of_page(&found.folder, page)),
            source: None,
            entry: Vec::new(),
            offset: 0,
            number: 0,
            modified: modified.map_or_else(Time::now, Time::from),
            zstd: None,
        };
        letters
            .identify()
            .map_err(|cause| Error::io("read", &found.path, cause))?;
        Ok(Some(letters))
    }

    fn step(&mut self) -> io::Result<Next> {
        match &mut self.file {
            File::Segment(segment) => segment.next(&mut self.entry),
            File::Page(page) => page.next(&mut self.entry),
        }
    }

    fn seek(&mut self, offset: u64) {
        match &mut self.file {
            File::Segment(segment) => segment.at = offset,
            File::Page(page) => {
                page.seek(offset);
                page.expected = self
                    .checkpoint
                    .map(|checkpoint| checkpoint.first)
                    .filter(|first| offset == 1 && *first > 0);
            }
        }
    }

    fn report(&self, offset: u64, problem: &str) {
        self.reporter.damage(&format!(
            "{} at offset {offset}: {problem}",
            self.found.path.display()
        ));
    }

    /// Names the file by its first entry, and says what is amiss with it as a whole.
    fn identify(&mut self) -> io::Result<()> {
        // The limit has no say in which entry is the first, or raising it would make the file seem new.
        let mut first = self.step()?;
        while matches!(first, Next::Damage { problem, .. } if problem != TOO_LARGE) {
            first = self.step()?;
        }
        let (window, versions): (&mut Window, &[u8]) = match &mut self.file {
            File::Segment(segment) => (&mut segment.window, &[segment::VERSION]),
            File::Page(page) => (&mut page.window, &page::VERSIONS),
        };
        if let Next::Entry { offset, .. } | Next::Damage { offset, .. } = first {
            // A header with its checksum, and the start of the event or the time of the entry.
            let len = match window.array::<13>(offset)?.unwrap_or_default() {
                header if self.found.is_page => 16 + super::window::big_endian(&header[8..12]),
                header => 13 + super::window::big_endian(&header[1..5]),
            } as usize;
            let place = format!(
                "{}/{}/{}/",
                self.pipeline,
                self.found.is_page,
                self.found.number.unwrap_or_default()
            );
            self.source = Some(Id::derived_from(
                &[place.as_bytes(), window.at(offset, len.min(1 << 20))?].concat(),
            ));
        }
        let is_known = window
            .at(0, 1)?
            .iter()
            .all(|version| versions.contains(version));
        let is_empty = !is_known && window.next_nonzero(0)?.is_none();
        let path = self.found.path.display();
        let len = window.len;
        self.seek(1);
        if !is_known && self.source.is_some() {
            self.report(0, "the version byte is not one that Logstash writes");
        } else if !is_known {
            if !(is_empty && self.found.is_page) {
                self.reporter.damage(&format!(
                    "{path} is not a Logstash file, or is damaged beyond reading"
                ));
            }
            self.seek(len.max(1));
        }
        if self.found.is_page && self.source.is_some() {
            let head = Checkpoint::read(&self.found.folder.join(checkpoint::HEAD));
            if self.checkpoint.is_none() {
                self.reporter
                    .warn(&format!("{path} has no sound checkpoint, so events that were delivered count as owed too"));
            } else if head
                .zip(self.found.number)
                .is_some_and(|(head, page)| !head.reaches(page))
            {
                self.reporter.warn(&format!(
                    "{path} is outside the pages that checkpoint.head names, so Logstash ignores it"
                ));
            }
        }
        Ok(())
    }

    /// Marks the last entry that was read.
    pub fn bookmark(&self, source: Id) -> Bookmark {
        Bookmark {
            source,
            position: self.offset,
            check: crc32fast::hash(&self.entry),
        }
    }

    /// Goes on after `bookmark`. False, and back at the start, if the file has some other entry in that place.
    pub fn resume(&mut self, bookmark: Bookmark) -> Result<bool> {
        let is_same = self
            .find_again(bookmark)
            .map_err(|cause| Error::io("read", &self.found.path, cause))?;
        if !is_same {
            self.seek(1);
        }
        Ok(is_same)
    }

    fn find_again(
        &mut self,
        Bookmark {
            position, check, ..
        }: Bookmark,
    ) -> io::Result<bool> {
        self.seek(position.max(1));
        if let Next::Entry { offset, number } = self.step()? {
            self.offset = offset;
            self.number = number.unwrap_or_default();
            return Ok(crc32fast::hash(&self.entry) == check);
        }
        // Either that entry is damaged now, or Logstash lost it in a power cut and has written others over it.
        self.seek(1);
        loop {
            let next = self.step()?;
            let (File::Segment(Segment { at: end, .. }) | File::Page(Page { at: end, .. })) =
                self.file;
            match next {
                Next::Entry { offset, .. } if offset < position && end > position => {
                    return Ok(false);
                }
                Next::Entry { .. } | Next::Damage { .. } if end <= position => {}
                Next::End => {
                    self.checkpoint = None;
                    self.report(
                        position,
                        "the file ends before this, where the last import ended; nothing is taken from it",
                    );
                    return Ok(true);
                }
                _ => break,
            }
        }
        self.seek(position.max(1));
        Ok(true)
    }

    /// How much of the file lies before the last entry that was read.
    pub fn position(&self) -> u64 {
        self.offset
    }

    /// The next event that can be saved. Whatever cannot is reported.
    pub fn next(&mut self) -> Result<Option<Event>> {
        loop {
            match self
                .step()
                .map_err(|cause| Error::io("read", &self.found.path, cause))?
            {
                Next::Damage { offset, problem } => self.report(offset, problem),
                Next::Entry { offset, number } => {
                    self.offset = offset;
                    self.number = number.unwrap_or_default();
                    let acked = number
                        .map(|n| self.checkpoint.is_some_and(|known| n < known.first_unacked));
                    if acked != Some(true) || self.options.includes_acked {
                        match self.event(Origin {
                            offset,
                            seq: number,
                            acked,
                            ..Origin::default()
                        }) {
                            Ok(event) => return Ok(Some(event)),
                            Err(problem) => self.report(offset, problem),
                        }
                    }
                }
                Next::End => {
                    let next = if let File::Page(Page {
                        expected: Some(next),
                        ..
                    }) = self.file
                    {
                        next
                    } else {
                        0
                    };
                    let missing = self.checkpoint.take().map_or(0, |known| {
                        known.owed_from(next.max(self.number.saturating_add(1)))
                    });
                    if missing > 0 {
                        self.report(
                            self.offset,
                            &format!("its checkpoint promises {missing} more events after this"),
                        );
                    }
                    return Ok(None);
                }
            }
        }
    }

    fn unpack(&mut self) -> std::result::Result<Vec<u8>, Problem> {
        const BROKEN: Problem = "the event cannot be decompressed";
        let size = zstd::zstd_safe::get_frame_content_size(&self.entry).map_err(|_| BROKEN)?;
        let most = self.options.max_entry_bytes();
        let size = size.map_or(Ok(most), |size| {
            usize::try_from(size)
                .ok()
                .filter(|size| *size <= most)
                .ok_or(TOO_LARGE)
        })?;
        let decompressor = match &mut self.zstd {
            Some(decompressor) => decompressor,
            unmade => unmade.insert(zstd::bulk::Decompressor::new().map_err(|_| BROKEN)?),
        };
        decompressor
            .decompress(&self.entry, size)
            .map_err(|_| BROKEN)
    }

    fn event(&mut self, mut origin: Origin<'_>) -> std::result::Result<Event, Problem> {
        let Options {
            max_event_bytes,
            decimals,
            ..
        } = self.options;
        let (decoded, time, code, message) = if self.found.is_page {
            let unpacked = self
                .entry
                .starts_with(&ZSTD_MAGIC)
                .then(|| self.unpack())
                .transpose()?;
            let decoded = cbor::decode(
                unpacked.as_ref().unwrap_or(&self.entry),
                max_event_bytes,
                decimals,
            )?;
            let time = decoded
                .timestamp
                .clone()
                .and_then(|range| time_in(&decoded.data[range]));
            let state = if origin.acked == Some(true) {
                "had been acknowledged"
            } else {
                "was still waiting"
            };
            (
                decoded,
                time,
                "queue".to_owned(),
                format!("it {state} in Logstash's persistent queue"),
            )
        } else {
            let fields =
                Fields::of(&self.entry).ok_or("the entry does not have Logstash's five fields")?;
            origin.plugin_type = Some(name_in(fields.plugin_type));
            origin.plugin_id = Some(name_in(fields.plugin_id));
            origin.entry_time = Some(name_in(fields.time));
            let reason = without_middle(&String::from_utf8_lossy(fields.reason));
            (
                cbor::decode(fields.event, max_event_bytes, decimals)?,
                time_in(fields.time),
                name_in(fields.plugin_type),
                reason,
            )
        };
        let origin = Origin {
            file: self.found.path.to_string_lossy(),
            pipeline: &self.pipeline,
            ..origin
        };
        let origin = serde_json::to_string(&origin).unwrap_or_default();
        let metadata = String::from_utf8_lossy(&decoded.metadata);
        let at = time.unwrap_or(self.modified);
        let place = [
            &self.source.map_or([0; 16], |source| source.0)[..],
            &self.offset.to_be_bytes(),
        ]
        .concat();
        let mut meta = Meta {
            id: Id::derived_from(&place),
            enqueued_at: at,
            origin: Some(format!(
                "{},\"metadata\":{metadata}}}",
                origin.strip_suffix('}').unwrap_or_default()
            )),
            ..Meta::new(
                Format::Json,
                Labels::from([("pipeline".to_owned(), self.pipeline.clone())]),
            )
        };
        let code = format!(
            "logstash:{}",
            if code.is_empty() { "unknown" } else { &code }
        );
        meta.die(Fault {
            reason: Reason::Imported,
            code: Some(code),
            message,
            at,
            output: None,
        });
        Ok(Event {
            arrival: 0,
            meta,
            payload: decoded.data,
        })
    }
}
