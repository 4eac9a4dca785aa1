//! A model of rotation. A seeded history interleaves a writer, the steps of a rotator, and looks by `tail`, some of
//! which are killed or find the queue full. The logs are real files, and the queue is in memory.
//!
//! Distinct lines must be stored once each, in order. Lines that are all alike must never be skipped, and may be
//! stored twice only where `tail` has said so.

mod rotators;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use self::rotators::{LOG, ROTATORS, Rotator, Step};
use super::effort;
use crate::error::{Error, Kind, Result};
use crate::event::{Format, Mode};
use crate::queue::{Bookmark, NewEvents, Receipt};
use crate::source::stream::csv::CsvOptions;
use crate::source::stream::{Chunk, ReadOptions};
use crate::source::tail::{Clock, Destination, Loss, Observer, Origin, Pattern, Tail};

const HISTORIES: u64 = 110;
/// In the first three, a generation looks like a copy of the log for a while, and newer lines must not overtake it.
/// In 576 and 995 a truncated log gets the same bytes again. In 847 and 854 a file that was stored is removed.
/// In 1094 and 1762 several generations begin with all that was read.
const RARE_SEEDS: [u64; 9] = [169, 236, 347, 576, 847, 854, 995, 1094, 1762];
const TURNS: usize = 60;
const CSV_HEADER: &str = "id,note\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layout {
    Json,
    Multiline,
    Csv,
}

#[derive(Default)]
struct Memory {
    bookmarks: BTreeMap<Vec<u8>, Vec<u8>>,
    payloads: Vec<String>,
    /// How many more commits there are before a kill.
    commits_left: usize,
    /// How many more events there is room for.
    room: usize,
}

impl Destination for &mut Memory {
    fn positions(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        Ok(self.bookmarks.clone())
    }

    fn commit(
        &mut self,
        events: NewEvents<'_>,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        self.commits_left = self
            .commits_left
            .checked_sub(1)
            .ok_or(Error::failed("killed"))?;
        assert!(
            expected
                .iter()
                .all(|it| self.bookmarks.get(&it.key) == it.value.as_ref())
        );
        let mut receipt = Receipt::refused(Mode::Open, Error::new(Kind::QueueFull, "full"));
        receipt.taken = events.frames.len().min(self.room);
        receipt
            .refusal
            .take_if(|_| receipt.taken == events.frames.len());
        self.room -= receipt.taken;
        for n in 0..receipt.taken {
            self.payloads
                .push(String::from_utf8(events.frames.event(n).payload).unwrap());
        }
        for Bookmark { key, value } in next(receipt.taken) {
            match value {
                Some(value) => self.bookmarks.insert(key, value),
                None => self.bookmarks.remove(&key),
            };
        }
        Ok(receipt)
    }
}

/// A clock by which everything happened this long ago, however slowly the test runs.
struct Ago(Duration);

impl Clock for Ago {
    fn age(&self, _: u64) -> Duration {
        self.0
    }

    fn sleep(&mut self, _: Duration) {}
}

#[derive(Default)]
struct Warnings(Vec<String>);

impl Observer for Warnings {
    fn stored(&mut self, _: &Chunk, _: &Receipt) -> Result<()> {
        Ok(())
    }

    fn lost(&mut self, loss: &Loss) {
        self.0.push(loss.message.clone());
    }
}

struct History {
    rng: Rng,
    rotator: Rotator,
    layout: Layout,
    are_alike: bool,
    repeats_header: bool,
    folder: tempfile::TempDir,
    writer: File,
    /// The rest of the event that the writer is in the middle of.
    unwritten: String,
    expected: Vec<String>,
    steps: VecDeque<Step>,
    kept: Vec<String>,
    /// How many of the oldest rotated files are surely stored, and so may be removed.
    removable: usize,
    queue: Memory,
    warnings: Warnings,
    /// What has happened, for the message of a failure.
    story: Vec<String>,
}

fn appender(path: PathBuf) -> File {
    File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let mut history = Self {
            rotator: ROTATORS[seed as usize % ROTATORS.len()],
            layout: rng
                .choice([Layout::Json, Layout::Multiline, Layout::Csv])
                .unwrap(),
            are_alike: rng.bool(),
            repeats_header: rng.bool(),
            rng,
            writer: appender(folder.path().join(LOG)),
            folder,
            unwritten: String::new(),
            expected: Vec::new(),
            steps: VecDeque::new(),
            kept: Vec::new(),
            removable: 0,
            queue: Memory::default(),
            warnings: Warnings::default(),
            story: Vec::new(),
        };
        if history.layout == Layout::Csv {
            history.append(CSV_HEADER);
        }
        history
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Notes what comes next, and waits until the filesystem will give it a time of its own.
    fn begin(&mut self, what: String) {
        self.story.push(what);
        let mut file = appender(self.path("clock"));
        let mut now = || {
            file.write_all(b".").unwrap();
            file.metadata().unwrap().modified().unwrap()
        };
        let before = now();
        while now() == before {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn append(&mut self, text: &str) {
        self.writer.write_all(text.as_bytes()).unwrap();
    }

    fn finish_event(&mut self) {
        let rest = std::mem::take(&mut self.unwritten);
        self.append(&rest);
    }

    /// Writes some events, and may stop in the middle of the last.
    fn write(&mut self) {
        let count = self.rng.choice([1, 1, 2, 3, 5, 20, 200]).unwrap();
        let mut text = std::mem::take(&mut self.unwritten);
        for _ in 0..count {
            let n = if self.are_alike {
                0
            } else {
                self.expected.len()
            };
            let payload = match self.layout {
                Layout::Multiline => format!("E{n} failed\n at a\n at b"),
                Layout::Json | Layout::Csv => format!(r#"{{"id":"{n}","note":"ok"}}"#),
            };
            text += &match self.layout {
                Layout::Csv => format!("{n},ok\n"),
                Layout::Json | Layout::Multiline => format!("{payload}\n"),
            };
            self.expected.push(payload);
        }
        let left = self.rng.choice([0, 0, 0, 1, 3, 4]).unwrap();
        self.unwritten = text.split_off(text.len() - left);
        self.begin(format!("write {count}, but for {left} bytes"));
        self.append(&text);
    }

    /// A rotation comes between two lines, which may be those of one event.
    fn finish_line(&mut self) {
        self.finish_event();
        if self.layout == Layout::Multiline && self.rng.bool() {
            let n = if self.are_alike {
                0
            } else {
                self.expected.len()
            };
            self.append(&format!("E{n} failed\n at a\n"));
            self.unwritten = " at b\n".to_owned();
            self.expected.push(format!("E{n} failed\n at a\n at b"));
            self.story.push("write most of an event".to_owned());
        }
    }

    fn rotate(&mut self, turn: usize) {
        if self.steps.is_empty() {
            if self.removable > 0 && self.rng.bool() {
                self.removable -= 1;
                self.steps.push_back(Step::Remove(self.kept.remove(0)));
            }
            self.steps.extend(self.rotator.steps(turn, &mut self.kept));
        }
        for _ in 0..self.rng.choice([1, 1, 2, 30]).unwrap() {
            if let Some(step) = self.steps.pop_front() {
                self.take(&step);
            }
        }
    }

    fn take(&mut self, step: &Step) {
        if matches!(step, Step::Reopen) || matches!(step, Step::Copy(from, _, 0) if from == LOG) {
            self.finish_line();
        }
        self.begin(format!("{step:?}"));
        match step {
            Step::Rename(from, to) => fs::rename(self.path(from), self.path(to)).unwrap(),
            Step::Reopen => {
                self.writer = appender(self.path(LOG));
                if self.layout == Layout::Csv && self.repeats_header {
                    self.append(CSV_HEADER);
                }
            }
            Step::Truncate => self.writer.set_len(0).unwrap(),
            Step::Copy(from, to, thirds) | Step::Pack(from, to, thirds) => {
                let mut bytes = fs::read(self.path(from)).unwrap();
                if matches!(step, Step::Pack(..)) {
                    let mut packer =
                        flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                    packer.write_all(&bytes).unwrap();
                    bytes = packer.finish().unwrap();
                }
                let mut file = appender(self.path(to));
                let written = file.metadata().unwrap().len() as usize;
                file.write_all(&bytes[written..bytes.len() * thirds / 3])
                    .unwrap();
            }
            Step::KeepTime(from, to) => {
                let time = self.path(from).metadata().unwrap().modified().unwrap();
                appender(self.path(to)).set_modified(time).unwrap();
            }
            Step::Remove(name) => fs::remove_file(self.path(name)).unwrap(),
        }
    }

    /// copytruncate itself loses what is written between its copy and its truncation.
    fn may_write(&self) -> bool {
        let next = self.steps.front();
        !matches!(next, Some(Step::Truncate))
            && !matches!(next, Some(Step::Copy(from, _, 1..)) if from == LOG)
    }

    fn look(&mut self, ago: Duration, commits: usize, room: usize) {
        if self.queue.payloads.is_empty() && !self.path(LOG).exists() {
            // Nothing would show that the files are generations of one log.
            return;
        }
        (self.queue.commits_left, self.queue.room) = (commits, room);
        let is_multiline = self.layout == Layout::Multiline;
        let options = ReadOptions {
            format: if is_multiline {
                Format::Lines
            } else {
                Format::Json
            },
            multiline: is_multiline.then(|| "^E".parse().unwrap()),
            csv: (self.layout == Layout::Csv).then(CsvOptions::default),
            max_event_bytes: 1000,
            ..ReadOptions::default()
        };
        let pattern = Pattern::from_argument(&self.path("app*").to_string_lossy()).unwrap();
        let mut tail = Tail::new(&mut self.queue, vec![pattern], Origin::Start, options).unwrap();
        tail.clock = Box::new(Ago(ago));
        let outcome = tail.look(&mut self.warnings).map(|look| look.errors);
        let (stored, written) = (self.queue.payloads.len(), self.expected.len());
        self.story.push(format!(
            "look after {ago:?}: {stored} of {written}, {outcome:?}"
        ));
        match outcome {
            Ok(errors) => self.warnings.0.extend(errors.iter().map(Error::to_string)),
            Err(error) => assert!(
                error.kind == Kind::QueueFull || error.message == "killed",
                "{error}"
            ),
        }
    }

    fn look_when_all_is_quiet(&mut self) {
        while let Some(step) = self.steps.pop_front() {
            self.take(&step);
        }
        self.finish_event();
        self.look(Duration::from_secs(100), usize::MAX, usize::MAX);
        self.removable = self.kept.len();
    }

    fn run(&mut self) {
        for turn in 1..=TURNS {
            match self.rng.u8(..20) {
                0..5 if self.may_write() => self.write(),
                0..13 => self.rotate(turn),
                13..17 => self.look(Duration::ZERO, usize::MAX, usize::MAX),
                17..19 => {
                    let (commits, room) = (self.rng.usize(..4), self.rng.usize(..60));
                    self.look(Duration::ZERO, commits, room);
                }
                _ => self.look_when_all_is_quiet(),
            }
        }
        self.look_when_all_is_quiet();
    }

    fn is_right(&self) -> bool {
        let (stored, warnings) = (&self.queue.payloads, &self.warnings.0);
        let are_doubts = warnings.iter().all(|it| it.contains("stored twice"));
        if !self.are_alike || warnings.is_empty() {
            // Even distinct events end alike, so a file that holds only the end of one may raise a doubt.
            // That end may then be stored a second time, as well as in its event.
            let may_warn = self.layout == Layout::Multiline && are_doubts;
            let once = stored
                .iter()
                .filter(|it| warnings.is_empty() || *it != " at b");
            return once.eq(&self.expected) && (warnings.is_empty() || may_warn);
        }
        let whole = stored.iter().filter(|it| **it == self.expected[0]);
        whole.count() >= self.expected.len() && are_doubts
    }
}

#[test]
fn each_line_is_stored_once_and_in_order_through_any_history() {
    let (mut failures, mut doubled) = (Vec::new(), 0);
    let seeds: BTreeSet<u64> = (0..HISTORIES * effort()).chain(RARE_SEEDS).collect();
    for seed in seeds {
        let mut history = History::new(seed);
        history.run();
        doubled += u64::from(history.queue.payloads.len() > history.expected.len());
        if !history.is_right() {
            let History {
                rotator,
                layout,
                are_alike,
                ..
            } = history;
            let mut pairs = history.queue.payloads.iter().zip(&history.expected);
            let difference = pairs.find(|(stored, expected)| stored != expected);
            let (warnings, story) = (&history.warnings.0, history.story.join("\n"));
            let counts = (history.queue.payloads.len(), history.expected.len());
            failures.push(format!("seed {seed}: {rotator:?} {layout:?} alike={are_alike} {counts:?} {difference:?} {warnings:?}"));
            println!("{}\n{story}", failures[failures.len() - 1]);
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(
        doubled * 10 < HISTORIES * effort(),
        "{doubled} histories had lines stored twice"
    );
}
