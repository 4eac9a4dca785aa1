//! `tail`, stopped at every call to the disk. The logs are real files, and are rotated before it runs again.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use super::model::{open, open_with};
use crate::error::{Kind, Result};
use crate::event::Lane;
use crate::queue::{Bookmark, BookmarkOwner, NewEvents, Queue, Receipt};
use crate::source::stream::{Chunk, ReadOptions};
use crate::source::tail::{Destination, Loss, Observer, Origin, Pattern, Tail};
use crate::store::sim::{Cut, Fault, Sim, Trouble};

impl Destination for Queue {
    fn positions(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.bookmarks(BookmarkOwner::Tail)
    }

    fn commit(
        &mut self,
        events: NewEvents<'_>,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        self.accept_with_bookmarks(events, BookmarkOwner::Tail, expected, next)
    }
}

/// How many events `tail` has said are on the disk.
#[derive(Default)]
struct Acknowledged(usize);

impl Observer for Acknowledged {
    fn stored(&mut self, _: &Chunk, receipt: &Receipt) -> Result<()> {
        self.0 += receipt.taken;
        Ok(())
    }

    fn lost(&mut self, loss: &Loss) {
        panic!("{}", loss.message);
    }
}

struct Logs {
    folder: tempfile::TempDir,
    origin: Origin,
}

impl Logs {
    fn new(origin: Origin) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { folder, origin }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Every fifth line is not JSON, so that a commit has to reach two lanes.
    fn append(&self, name: &str, numbers: RangeInclusive<u32>) {
        let mut options = std::fs::File::options();
        options.append(true).create(true);
        let mut file = options.open(self.path(name)).unwrap();
        for n in numbers {
            let flaw = if n % 5 == 0 { "!" } else { "" };
            writeln!(file, "{flaw}{n}").unwrap();
        }
    }

    fn compress(&self, name: &str, archive: &str) {
        let text = std::fs::read(self.path(name)).unwrap();
        std::fs::write(self.path(archive), zstd::encode_all(&text[..], 1).unwrap()).unwrap();
        std::fs::remove_file(self.path(name)).unwrap();
    }

    fn tail(&self, sim: &Sim, settings: &str, acknowledged: &mut Acknowledged) -> Result<()> {
        let queue = open_with(sim, settings, Arc::default())?;
        let pattern = Pattern::from_argument(&self.path("log*").to_string_lossy())?;
        let options = ReadOptions {
            max_event_bytes: 100,
            ..ReadOptions::default()
        };
        let look = Tail::new(queue, vec![pattern], self.origin, options)?.look(acknowledged)?;
        assert!(look.errors.is_empty(), "{:?}", look.errors);
        Ok(())
    }

    fn tail_to_the_end(&self, sim: &Sim) -> Sim {
        self.tail(sim, "", &mut Acknowledged::default()).unwrap();
        sim.after(Cut::LoseAll)
    }

    /// What a fault at each call leaves, with a power cut after it and without. All have what was acknowledged.
    fn after_each_fault(&self, start: &Sim, settings: &str) -> Vec<(String, Sim)> {
        let whole = start.fork();
        let _ = self.tail(&whole, settings, &mut Acknowledged::default());
        let held_before = stored(start).len();
        let mut disks = Vec::new();
        for at_call in 0..=whole.calls() {
            for trouble in [Trouble::Kill, Trouble::Io, Trouble::NoSpace] {
                let sim = start.with_fault(Fault {
                    at_call,
                    trouble,
                    lasts: trouble != Trouble::Io,
                });
                let mut acknowledged = Acknowledged::default();
                let _ = self.tail(&sim, settings, &mut acknowledged);
                for cut in [None, Some(Cut::LoseAll), Some(Cut::Scramble(at_call))] {
                    let case = format!("{trouble:?} at {at_call}, then {cut:?}");
                    let disk = cut.map_or_else(|| sim.fork(), |cut| sim.after(cut));
                    let held = stored(&disk).len();
                    assert!(held >= held_before + acknowledged.0, "{case}");
                    disks.push((case, disk));
                }
            }
        }
        disks
    }

    /// Another run must leave each disk with just these lines, once each.
    fn assert_completes(&self, disks: &[(String, Sim)], numbers: RangeInclusive<u32>) {
        let expected = Vec::from_iter(numbers);
        for (case, disk) in disks {
            let finished = self.tail_to_the_end(&disk.fork());
            assert_eq!(stored(&finished), expected, "{case}");
        }
    }
}

/// The numbers of the pending events and the dead letters, sorted.
pub(super) fn stored(sim: &Sim) -> Vec<u32> {
    let store = open(&sim.fork()).unwrap().store;
    let state = store.snapshot().unwrap();
    let mut numbers = Vec::new();
    for lane in [Lane::Pending, Lane::Dead] {
        let mut scanner = store.scan(lane, &state).unwrap();
        while let Some(frame) = scanner.next().unwrap() {
            let line = str::from_utf8(frame.unwrap().payload).unwrap();
            numbers.push(
                line.trim_matches(|it: char| !it.is_ascii_digit())
                    .parse()
                    .unwrap(),
            );
        }
    }
    numbers.sort_unstable();
    numbers
}

#[test]
fn a_first_run_that_is_cut_short_is_finished_after_a_rotation() {
    let logs = Logs::new(Origin::Start);
    logs.append("log", 1..=6);
    let disks = logs.after_each_fault(&Sim::new(), "");
    logs.append("log", 7..=8);
    logs.compress("log", "log.1.zst");
    logs.append("log", 9..=11);
    logs.assert_completes(&disks, 1..=11);
}

#[test]
fn a_run_that_is_cut_short_while_it_follows_two_rotations_is_finished_after_a_third() {
    let logs = Logs::new(Origin::Start);
    logs.append("log", 1..=3);
    let start = logs.tail_to_the_end(&Sim::new());
    logs.append("log", 4..=6);
    logs.compress("log", "log.2.zst");
    logs.append("log.1", 7..=10);
    logs.append("log", 11..=12);
    let disks = logs.after_each_fault(&start, "");
    logs.assert_completes(&disks, 1..=12);
    std::fs::rename(logs.path("log.2.zst"), logs.path("log.3.zst")).unwrap();
    logs.compress("log.1", "log.2.zst");
    logs.append("log", 13..=15);
    std::fs::copy(logs.path("log"), logs.path("log.1")).unwrap();
    std::fs::write(logs.path("log"), "").unwrap();
    logs.append("log", 16..=25);
    logs.assert_completes(&disks, 1..=25);
}

#[test]
fn a_commit_that_takes_part_of_a_file_records_just_that_part() {
    let logs = Logs::new(Origin::Start);
    logs.append("log", 1..=40);
    let (full, settings) = (Sim::new(), "max_size = 600");
    let refusal = logs.tail(&full, settings, &mut Acknowledged::default());
    assert_eq!(refusal.unwrap_err().kind, Kind::QueueFull);
    assert!((1..30).contains(&stored(&full).len()));
    logs.assert_completes(&logs.after_each_fault(&Sim::new(), settings), 1..=40);
}

#[test]
fn positions_that_outgrow_the_state_are_moved_to_their_file_safely() {
    let logs = Logs::new(Origin::Start);
    let has_file = |sim: &Sim| sim.files().contains_key("queues/default/bookmarks");
    let mut start = Sim::new();
    for n in 1..100 {
        logs.append(&format!("log-{n}"), n..=n);
        let next = logs.tail_to_the_end(&start.fork());
        if has_file(&next) {
            return logs.assert_completes(&logs.after_each_fault(&start, ""), 1..=n);
        }
        start = next;
    }
    panic!("the positions never left the state");
}

#[test]
fn a_first_run_from_the_end_that_is_cut_short_stores_no_old_line() {
    let logs = Logs::new(Origin::End);
    logs.append("log.1", 1..=3);
    logs.append("log", 4..=6);
    let mut disks = logs.after_each_fault(&Sim::new(), "");
    for (_, disk) in &mut disks {
        *disk = logs.tail_to_the_end(disk);
    }
    logs.append("log", 7..=10);
    logs.assert_completes(&disks, 7..=10);
}
