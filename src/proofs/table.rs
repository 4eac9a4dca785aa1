//! `database`, stopped at every call to the disk. The table is a real one of SQLite's.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::Connection;

use super::effort;
use super::model::{open, open_with};
use super::tail::stored;
use crate::config::{Config, QueueName, Settings};
use crate::error::{Kind, Result};
use crate::event::Mode;
use crate::queue::{Bookmark, BookmarkOwner, NewEvents, Queue, Receipt};
use crate::source::from::table::{TableInput, TableQueue};
use crate::source::stream::ReadOptions;
use crate::store::sim::{Cut, Fault, Sim, Trouble};

const GROWING: &str = "";
const OUTBOX: &str = "delete = true";

impl TableQueue for Queue {
    fn inputs(&self) -> Vec<Settings> {
        Vec::new()
    }

    fn positions(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.bookmarks(BookmarkOwner::Table)
    }

    fn commit_rows(
        &mut self,
        events: NewEvents<'_>,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        self.accept_with_bookmarks(events, BookmarkOwner::Table, expected, next)
    }
}

struct Table(tempfile::TempDir);

impl Table {
    fn holding(numbers: RangeInclusive<u32>) -> Self {
        let table = Self(tempfile::tempdir().unwrap());
        table.run("CREATE TABLE t (n integer PRIMARY KEY)");
        table.insert(numbers);
        table
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("db")
    }

    fn run(&self, sql: &str) {
        let file = Connection::open(self.path()).unwrap();
        file.execute_batch(&format!("PRAGMA synchronous = OFF; {sql}"))
            .unwrap();
    }

    fn insert(&self, numbers: RangeInclusive<u32>) {
        let rows: Vec<String> = numbers.map(|n| format!("({n})")).collect();
        self.run(&format!("INSERT INTO t VALUES {}", rows.join(",")));
    }

    fn keys(&self) -> Vec<u32> {
        let file = Connection::open(self.path()).unwrap();
        let mut query = file.prepare("SELECT n FROM t").unwrap();
        let keys = query.query_map([], |row| row.get(0)).unwrap();
        keys.map(Result::unwrap).collect()
    }

    fn collect(&self, sim: &Sim, kind: &str, settings: &str) -> Result<()> {
        let url = format!("sqlite:{}", self.path().display());
        let text =
            format!("[[queues.default.from]]\ndatabase = {url:?}\ntable = 't'\nkey = 'n'\n{kind}");
        let input = Config::parse(&text)?
            .settings(&QueueName::default())
            .inputs()
            .remove(0);
        let options = ReadOptions {
            max_event_bytes: 100,
            ..ReadOptions::default()
        };
        let mut queue = open_with(sim, settings, Arc::default())?;
        let collected = TableInput::new(&input, options)?.look(&mut queue, &|| false)?;
        assert!(collected.troubles.is_empty(), "{:?}", collected.troubles);
        Ok(())
    }

    /// The table has had the rows 1 to `last`. After each fault it gets two more, and another run must store each once.
    fn assert_survives_each_fault(&self, start: &Sim, kind: &str, settings: &str, last: u32) {
        let save = || std::fs::read(self.path()).unwrap();
        let restore = |content: &[u8]| std::fs::write(self.path(), content).unwrap();
        let original = save();
        let whole = start.fork();
        let _ = self.collect(&whole, kind, settings);
        for at_call in 0..=whole.calls() {
            let cuts = [None, Some(Cut::LoseAll), Some(Cut::Scramble(at_call))];
            for (turn, trouble) in (at_call..).zip([Trouble::Kill, Trouble::Io, Trouble::NoSpace]) {
                restore(&original);
                let sim = start.with_fault(Fault {
                    at_call,
                    trouble,
                    lasts: trouble != Trouble::Io,
                });
                let _ = self.collect(&sim, kind, settings);
                let left = self.keys();
                self.insert(last + 1..=last + 2);
                let after_fault = save();
                // A short run gives each trouble one of the cuts, in turn.
                let count = if effort() > 1 { cuts.len() } else { 1 };
                for cut in cuts.into_iter().cycle().skip(turn as usize).take(count) {
                    let case = format!("{trouble:?} at {at_call}, then {cut:?}");
                    let disk = cut.map_or_else(|| sim.fork(), |cut| sim.after(cut));
                    let held = stored(&disk);
                    assert!(
                        (1..=last).all(|n| held.contains(&n) || left.contains(&n)),
                        "{case}"
                    );
                    restore(&after_fault);
                    self.collect(&disk, kind, "").unwrap();
                    let all = Vec::from_iter(1..=last + 2);
                    assert_eq!(stored(&disk.after(Cut::LoseAll)), all, "{case}");
                    assert_eq!(self.keys().is_empty(), kind == OUTBOX, "{case}");
                }
            }
        }
    }
}

fn with_empty_queue() -> Sim {
    let sim = Sim::new();
    open(&sim).unwrap();
    sim.after(Cut::LoseAll)
}

#[test]
fn no_row_goes_before_its_event_is_on_the_disk_and_none_is_stored_twice() {
    for kind in [GROWING, OUTBOX] {
        Table::holding(1..=4).assert_survives_each_fault(&with_empty_queue(), kind, "", 4);
    }
}

#[test]
fn a_queue_that_takes_part_of_a_page_records_just_that_part() {
    for kind in [GROWING, OUTBOX] {
        let (full, settings) = (with_empty_queue(), "max_size = 400");
        let refusal = Table::holding(1..=12)
            .collect(&full, kind, settings)
            .unwrap_err();
        assert_eq!(refusal.kind, Kind::QueueFull);
        assert!((1..12).contains(&stored(&full).len()));
        Table::holding(1..=12).assert_survives_each_fault(&with_empty_queue(), kind, settings, 12);
    }
}

#[test]
fn a_growing_table_becomes_an_outbox_through_any_fault() {
    let (table, start) = (Table::holding(1..=3), with_empty_queue());
    table.collect(&start, GROWING, "").unwrap();
    table.insert(4..=5);
    table.assert_survives_each_fault(&start.after(Cut::LoseAll), OUTBOX, "", 5);
}

#[test]
fn a_queue_that_is_closed_in_the_middle_of_a_look_leaves_the_rows() {
    for kind in [GROWING, OUTBOX] {
        let (table, sim) = (Table::holding(1..=3), with_empty_queue());
        let set_mode = |mode| open(&sim).unwrap().set_mode(mode).unwrap();
        set_mode(Mode::Reject);
        assert_eq!(
            table.collect(&sim, kind, "").unwrap_err().kind,
            Kind::Closed
        );
        assert_eq!(table.keys(), [1, 2, 3]);
        set_mode(Mode::Open);
        table.collect(&sim, kind, "").unwrap();
        assert_eq!(stored(&sim), [1, 2, 3]);
    }
}
