//! `folder`, stopped at every call to the disk and at every step of a removal. The files are real.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::model::open_with;
use super::tail::stored;
use crate::config::{Config, QueueName};
use crate::error::{Kind, Result};
use crate::queue::{Bookmark, BookmarkOwner, Lock, NewEvents, Queue, Receipt, decode};
use crate::source::from::folder::{Destination, Folder, Mark};
use crate::source::stream::ReadOptions;
use crate::store::sim::{Cut, Fault, Sim, Trouble};
use crate::sys::stamp::changed_at;

impl Destination for Queue {
    fn take_turn(&mut self) -> Result<Lock> {
        self.begin_taking_files()
    }

    fn marks(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.bookmarks(BookmarkOwner::Folder)
    }

    fn commit_marks(
        &mut self,
        events: NewEvents<'_>,
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        self.accept_with_bookmarks(events, BookmarkOwner::Folder, &[], next)
    }
}

/// A folder of dropped files, and the one that they are moved to.
struct Folders {
    from: TempDir,
    to: TempDir,
}

impl Folders {
    fn new() -> Self {
        Self {
            from: tempfile::tempdir().unwrap(),
            to: tempfile::tempdir().unwrap(),
        }
    }

    /// Every fifth line is not JSON, so that a commit has to reach two lanes.
    fn drop_file(&self, name: &str, numbers: RangeInclusive<u32>) {
        let line = |n| format!("{}{n}\n", if n % 5 == 0 { "!" } else { "" });
        let text: String = numbers.map(line).collect();
        fs::write(self.from.path().join(name), text).unwrap();
    }

    fn collect(&self, sim: &Sim, settings: &str) -> Result<()> {
        let (from, to) = (self.from.path(), self.to.path());
        let text =
            format!("[[queues.default.from]]\nfolder = {from:?}\nmove_to = {to:?}\nsettle = '0s'");
        let input = Config::parse(&text)?
            .settings(&QueueName::default())
            .inputs()
            .remove(0);
        let options = ReadOptions {
            max_event_bytes: 100,
            ..ReadOptions::default()
        };
        let mut queue = open_with(sim, settings, Arc::default())?;
        let collected = Folder::new(&input, options)?.take_all(&mut queue, &|| false)?;
        assert!(collected.troubles.is_empty(), "{:?}", collected.troubles);
        Ok(())
    }

    /// Another run must leave just these lines, once each, in the queue and in the files that were moved.
    fn assert_completes(&self, disk: &Sim, numbers: RangeInclusive<u32>, case: &str) {
        self.collect(disk, "").unwrap();
        let expected = Vec::from_iter(numbers);
        let disk = disk.after(Cut::LoseAll);
        assert_eq!(stored(&disk), expected, "{case}");
        assert_eq!(numbers_in(&self.to), expected, "{case}");
        assert!(files_in(&self.from).is_empty(), "{case}");
        let is_hidden = |path: &PathBuf| path.file_name().unwrap().as_encoded_bytes()[0] == b'.';
        assert!(!files_in(&self.to).iter().any(is_hidden), "{case}");
    }
}

fn files_in(folder: &TempDir) -> Vec<PathBuf> {
    let entries = folder.path().read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn numbers_in(folder: &TempDir) -> Vec<u32> {
    let texts = files_in(folder).into_iter().map(fs::read_to_string);
    let text: String = texts.map(Result::unwrap).collect();
    let number = |line: &str| line.trim_start_matches('!').parse().unwrap();
    let mut numbers: Vec<u32> = text.lines().map(number).collect();
    numbers.sort_unstable();
    numbers
}

fn assert_survives_each_fault(settings: &str) {
    let filled = || {
        let folders = Folders::new();
        folders.drop_file("a", 1..=4);
        folders.drop_file("b", 5..=40);
        folders
    };
    let whole = Sim::new();
    let _ = filled().collect(&whole, settings);
    for at_call in 0..=whole.calls() {
        for trouble in [Trouble::Kill, Trouble::Io, Trouble::NoSpace] {
            for cut in [None, Some(Cut::LoseAll), Some(Cut::Scramble(at_call))] {
                let case = format!("{trouble:?} at {at_call}, then {cut:?}");
                let sim = Sim::new().with_fault(Fault {
                    at_call,
                    trouble,
                    lasts: trouble != Trouble::Io,
                });
                let folders = filled();
                let _ = folders.collect(&sim, settings);
                let disk = cut.map_or_else(|| sim.fork(), |cut| sim.after(cut));
                let (held, moved) = (stored(&disk), numbers_in(&folders.to));
                assert!(moved.iter().all(|n| held.contains(n)), "{case}");
                // A name that has come free is used again at once.
                folders.drop_file(if moved.is_empty() { "c" } else { "a" }, 41..=44);
                folders.assert_completes(&disk, 1..=44, &case);
            }
        }
    }
}

#[test]
fn no_file_goes_before_its_events_are_on_the_disk_and_none_is_stored_twice() {
    assert_survives_each_fault("");
}

#[test]
fn a_queue_that_takes_part_of_a_file_records_just_that_part() {
    let (folders, full, settings) = (Folders::new(), Sim::new(), "max_size = 600");
    folders.drop_file("a", 1..=40);
    let refusal = folders.collect(&full, settings).unwrap_err();
    assert_eq!(refusal.kind, Kind::QueueFull);
    assert!((1..30).contains(&stored(&full).len()));
    assert_survives_each_fault(settings);
}

/// A file whose events are on the disk and which has not been touched, with the token of its mark.
fn stored_but_not_removed() -> (Folders, Sim, u64) {
    for at_call in 0.. {
        let folders = Folders::new();
        folders.drop_file("a", 1..=4);
        let sim = Sim::new().with_fault(Fault {
            at_call,
            trouble: Trouble::Kill,
            lasts: true,
        });
        assert!(folders.collect(&sim, "").is_err());
        let disk = sim.fork();
        if !stored(&disk).is_empty() {
            let queue = open_with(&disk, "", Arc::default()).unwrap();
            let (_, mark) = queue
                .bookmarks(BookmarkOwner::Folder)
                .unwrap()
                .pop_last()
                .unwrap();
            let mark: Mark = decode(&mark).unwrap();
            return (folders, disk, mark.token);
        }
    }
    unreachable!("some call comes after the commit")
}

#[test]
fn a_removal_is_finished_from_each_of_its_steps() {
    for steps in 0..=5 {
        let (folders, disk, token) = stored_but_not_removed();
        let hidden = folders.from.path().join(format!(".spool-{token:016x}"));
        let copy = folders.to.path().join(format!(".spool-{token:016x}.copy"));
        let across_filesystems: [&dyn Fn() -> std::io::Result<()>; 5] = [
            &|| fs::rename(folders.from.path().join("a"), &hidden),
            &|| fs::write(&copy, "1\n"),
            &|| fs::copy(&hidden, &copy).map(drop),
            &|| fs::remove_file(&hidden),
            &|| fs::rename(&copy, folders.to.path().join("a")),
        ];
        for step in &across_filesystems[..steps] {
            step().unwrap();
        }
        folders.drop_file(if steps == 0 { "b" } else { "a" }, 5..=8);
        folders.assert_completes(&disk, 1..=8, &format!("after {steps} steps"));
    }
}

#[test]
fn a_stored_file_is_known_after_a_new_mode_but_not_after_new_content_with_its_old_time() {
    let (folders, disk, _) = stored_but_not_removed();
    let path = folders.from.path().join("a");
    fs::set_permissions(&path, path.metadata().unwrap().permissions()).unwrap();
    folders.assert_completes(&disk, 1..=4, "a new mode");

    let (folders, disk, _) = stored_but_not_removed();
    let path = folders.from.path().join("a");
    let before = path.metadata().unwrap();
    // The clock of a filesystem ticks only every few milliseconds.
    while changed_at(&path.metadata().unwrap()) == changed_at(&before) {
        folders.drop_file("a", 6..=9);
        let file = fs::File::open(&path).unwrap();
        file.set_modified(before.modified().unwrap()).unwrap();
    }
    folders.collect(&disk, "").unwrap();
    assert_eq!(stored(&disk), [1, 2, 3, 4, 6, 7, 8, 9]);
}
