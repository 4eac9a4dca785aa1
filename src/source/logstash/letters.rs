//! Reading the events of one file, from its start or from a bookmark, and reporting what cannot be read.

use std::io;

use super::Options;
use super::bookmark::Bookmark;
use super::checkpoint::{self, Checkpoint};
use super::convert::{Converter, EntryPosition};
use super::entries::Entries;
use super::entry::{FIRST_ENTRY, Next, TOO_LARGE, UNKNOWN_SIGN};
use super::find::{FileKind, Found};
use super::window::Window;
use crate::error::{Error, Result};
use crate::event::{Event, Id};
use crate::queue::Reporter;

pub struct Letters<'a> {
    found: &'a Found,
    includes_acked: bool,
    reporter: &'a dyn Reporter,
    entries: Entries,
    converter: Converter<'a>,
    checkpoint: Option<Checkpoint>,
    /// The file's id, which stays the same when it is renamed or grows. `None` if it has no entry.
    pub source: Option<Id>,
    /// The last entry that was read, with its offset and its sequence number.
    entry: Vec<u8>,
    offset: u64,
    number: u64,
}

impl<'a> Letters<'a> {
    /// `None` if the file has gone since it was found, as a running Logstash's files do.
    pub fn open(
        found: &'a Found,
        options: Options,
        reporter: &'a dyn Reporter,
    ) -> Result<Option<Self>> {
        let window = match Window::open(&found.path) {
            Ok(window) => window,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                reporter.warn(&format!(
                    "{} was renamed or deleted just now; run this again",
                    found.path.display()
                ));
                return Ok(None);
            }
            Err(cause) => return Err(Error::io("open", &found.path, cause)),
        };
        let checkpoint = match (found.kind, found.number) {
            (FileKind::Page, Some(page)) => Checkpoint::of_page(&found.folder, page),
            _ => None,
        };
        let mut letters = Self {
            found,
            includes_acked: options.includes_acked,
            reporter,
            entries: Entries::new(found.kind, window, options.max_entry_bytes()),
            converter: Converter::new(found, options),
            checkpoint,
            source: None,
            entry: Vec::new(),
            offset: 0,
            number: 0,
        };
        letters.start().map_err(|cause| letters.read_error(cause))?;
        Ok(Some(letters))
    }

    /// The next event that can be saved. Whatever cannot is reported.
    pub fn next(&mut self) -> Result<Option<Event>> {
        loop {
            let next = self.next_entry().map_err(|cause| self.read_error(cause))?;
            match next {
                Next::Entry { offset, number } => {
                    if let Some(event) = self.event_at(offset, number)? {
                        return Ok(Some(event));
                    }
                }
                Next::Damage { offset, problem } => self.report(offset, problem),
                Next::End => {
                    self.report_missing_events();
                    return Ok(None);
                }
            }
        }
    }

    /// The offset of the last entry that was read.
    pub fn position(&self) -> u64 {
        self.offset
    }

    /// A bookmark for the last entry that was read.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            position: self.offset,
            check: crc32fast::hash(&self.entry),
        }
    }

    /// Goes on after `bookmark`. False, and back at the start, if the file has some other entry in that place.
    pub fn resume(&mut self, bookmark: Bookmark) -> Result<bool> {
        let is_same_file = self
            .seek_past(bookmark)
            .map_err(|cause| self.read_error(cause))?;
        if !is_same_file {
            self.seek(FIRST_ENTRY);
        }
        Ok(is_same_file)
    }

    fn start(&mut self) -> io::Result<()> {
        self.source = self.identify()?;
        self.seek(FIRST_ENTRY);
        if !self.entries.has_known_version()? {
            self.report_unknown_version()?;
        }
        if self.found.kind == FileKind::Page && self.source.is_some() {
            self.check_checkpoints();
        }
        Ok(())
    }

    /// Derives the file's id from its pipeline, its number and its first entry.
    fn identify(&mut self) -> io::Result<Option<Id>> {
        let offset = loop {
            match self.next_entry()? {
                Next::Entry { offset, .. } => break offset,
                // An entry over the limit counts, or raising the limit would make the file seem new.
                Next::Damage { offset, problem } if problem == TOO_LARGE => break offset,
                Next::Damage { .. } => {}
                Next::End => return Ok(None),
            }
        };
        let name = format!(
            "{}/{}/{}/",
            self.found.pipeline(),
            self.found.kind == FileKind::Page,
            self.found.number.unwrap_or_default()
        );
        let seed = [name.as_bytes(), self.entries.fingerprint(offset)?].concat();
        Ok(Some(Id::derived_from(&seed)))
    }

    fn report_unknown_version(&mut self) -> io::Result<()> {
        if self.source.is_some() {
            self.report(0, "the version byte is not one that Logstash writes");
            return Ok(());
        }
        let window = self.entries.window();
        let is_unused_page = self.found.kind == FileKind::Page && window.next_nonzero(0)?.is_none();
        let end = window.len.max(FIRST_ENTRY);
        if !is_unused_page {
            self.reporter.damage(&format!(
                "{} is not a Logstash file, or is damaged beyond reading",
                self.found.path.display()
            ));
        }
        self.seek(end);
        Ok(())
    }

    fn check_checkpoints(&self) {
        let path = self.found.path.display();
        let Some(checkpoint) = self.checkpoint else {
            self.reporter.warn(&format!(
                "{path} has no sound checkpoint, so events that were delivered count as owed too"
            ));
            return;
        };
        if let Some(head) = Checkpoint::read(&self.found.folder.join(checkpoint::HEAD))
            && !head.reaches(checkpoint.page)
        {
            self.reporter.warn(&format!(
                "{path} is outside the pages that checkpoint.head names, so Logstash ignores it"
            ));
        }
    }

    /// Returns whether the bookmark belongs to this file.
    fn seek_past(&mut self, bookmark: Bookmark) -> io::Result<bool> {
        let position = bookmark.position;
        self.seek(position.max(FIRST_ENTRY));
        if let Next::Entry { offset, number } = self.next_entry()? {
            self.offset = offset;
            self.number = number.unwrap_or_default();
            return Ok(crc32fast::hash(&self.entry) == bookmark.check);
        }
        // Either that entry is damaged now, or Logstash lost it in a power cut and has written others over it.
        self.seek(FIRST_ENTRY);
        loop {
            let next = self.next_entry()?;
            let is_past_bookmark = self.entries.position() > position;
            match next {
                Next::End => {
                    self.checkpoint = None;
                    self.report(
                        position,
                        "the file ends before this, where the last import ended; nothing is taken from it",
                    );
                    return Ok(true);
                }
                _ if !is_past_bookmark => {}
                Next::Entry { offset, .. } if offset < position => return Ok(false),
                _ => {
                    self.seek(position.max(FIRST_ENTRY));
                    return Ok(true);
                }
            }
        }
    }

    /// The entry that was just read, unless it is left out or cannot be converted.
    fn event_at(&mut self, offset: u64, number: Option<u64>) -> Result<Option<Event>> {
        self.offset = offset;
        self.number = number.unwrap_or_default();
        let first_unacked = self.checkpoint.map_or(0, |known| known.first_unacked);
        let acked = number.map(|number| number < first_unacked);
        if acked == Some(true) && !self.includes_acked {
            return Ok(None);
        }
        let place = EntryPosition {
            source: self.source,
            offset,
            number,
            acked,
        };
        match self.converter.convert(&self.entry, place) {
            Ok(event) => Ok(Some(event)),
            // An import never goes back for what it passed over, so it stops here.
            Err(UNKNOWN_SIGN) => {
                let path = self.found.path.display();
                Err(
                    Error::failed(format!("{path} at offset {offset}: {UNKNOWN_SIGN}")).hint(
                        "give --decimals legacy for Logstash up to 7.17.27 and 8.0 to 8.2, \
                     or --decimals standard for any other",
                    ),
                )
            }
            Err(problem) => {
                self.report(offset, problem);
                Ok(None)
            }
        }
    }

    /// At the end of a page, reports once if its checkpoint counts more events than it has.
    fn report_missing_events(&mut self) {
        let Some(checkpoint) = self.checkpoint.take() else {
            return;
        };
        let expected = self.entries.expected_number().unwrap_or(0);
        let missing = checkpoint.owed_from(expected.max(self.number.saturating_add(1)));
        if missing > 0 {
            let problem = format!("its checkpoint promises {missing} more events after this");
            self.report(self.offset, &problem);
        }
    }

    fn next_entry(&mut self) -> io::Result<Next> {
        self.entries.next(&mut self.entry)
    }

    fn seek(&mut self, offset: u64) {
        let number = match self.checkpoint {
            Some(known) if offset == FIRST_ENTRY && known.first > 0 => Some(known.first),
            _ => None,
        };
        self.entries.seek(offset, number);
    }

    fn report(&self, offset: u64, problem: &str) {
        let path = self.found.path.display();
        self.reporter
            .damage(&format!("{path} at offset {offset}: {problem}"));
    }

    fn read_error(&self, cause: io::Error) -> Error {
        Error::io("read", &self.found.path, cause).at_offset(self.entries.position())
    }
}
