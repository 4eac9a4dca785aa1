//! Both kinds of look against a model: a table with concurrent writers, slow commits and rollbacks, and a queue that
//! fills up. Between any two calls the writers go on, another process may take a whole look, or this one may be killed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::growing::{GrowingTable, Limits, Look};
use super::outbox::{self, OutboxTable};
use super::position::{Position, Range, Writers};
use super::row::{Destination, Former, Key, Page, Row, decode};
use super::witnesses::Identity;
use crate::error::{Error, Result};

const SEEDS: u64 = 150;
const PAGE_ROWS: usize = 4;
/// So small that gaps are forgotten, and reading has to wait, all the time.
const LIMITS: Limits = Limits {
    kept_gaps: 0,
    quick_gaps: 1,
    max_gaps: 5,
    waits: 1,
    wait: Duration::ZERO,
    last_keys: 4,
};

/// What the database shows of open transactions.
#[derive(Clone, Copy, PartialEq)]
enum Shows {
    Writers,
    UncommittedRows,
    Nothing,
}

struct Transaction {
    name: u64,
    /// Given some time after the first key is drawn, as in PostgreSQL.
    number: Option<u64>,
    keys: Vec<i64>,
}

struct World {
    rng: fastrand::Rng,
    shows: Shows,
    is_outbox: bool,
    is_calm: bool,
    /// Each row's content is a number that no other has had.
    rows: BTreeMap<i64, u64>,
    /// The contents that must be stored: all that were committed, but for those that an update replaced.
    owed: Vec<u64>,
    open: Vec<Transaction>,
    next_key: i64,
    counter: u64,
    next_number: u64,
    stored: Vec<u64>,
    bookmark: Option<Vec<u8>>,
    troubles: Vec<String>,
}

impl World {
    fn new(seed: u64, shows: Shows, is_outbox: bool) -> RefCell<Self> {
        RefCell::new(Self {
            rng: fastrand::Rng::with_seed(seed),
            shows,
            is_outbox,
            is_calm: false,
            rows: BTreeMap::new(),
            owed: Vec::new(),
            open: Vec::new(),
            next_key: 0,
            counter: 0,
            next_number: 0,
            stored: Vec::new(),
            bookmark: None,
            troubles: Vec::new(),
        })
    }

    fn put(&mut self, key: i64) {
        self.counter += 1;
        let replaced = self.rows.insert(key, self.counter);
        self.owed.retain(|content| Some(*content) != replaced);
        self.owed.push(self.counter);
    }

    fn write(&mut self) {
        // The oldest transaction is seldom chosen, so it stays open for long.
        let which = self
            .rng
            .usize(..=self.open.len())
            .max(self.rng.usize(..=self.open.len()));
        if which == self.open.len() {
            self.counter += 1;
            self.open.push(Transaction {
                name: self.counter,
                number: None,
                keys: Vec::new(),
            });
        }
        match self.rng.u8(..10) {
            0..4 => {
                self.next_key += self.rng.i64(1..3);
                self.open[which].keys.push(self.next_key);
            }
            4 if self.open[which].number.is_none() => {
                self.open[which].number = Some(self.next_number);
                self.next_number += 1;
            }
            5 if self.is_outbox && !self.rows.is_empty() => {
                let key = self.rng.choice(self.rows.keys().copied());
                self.put(key.unwrap());
            }
            6 => drop(self.open.remove(which)),
            _ => self
                .open
                .remove(which)
                .keys
                .into_iter()
                .for_each(|key| self.put(key)),
        }
    }

    fn page(&self, (first, last): Range) -> Page {
        let rows = self.rows.range(first..=last).take(PAGE_ROWS);
        let rows: Vec<Row> = rows.map(|(key, content)| row(*key, *content)).collect();
        Page {
            is_last: rows.len() < PAGE_ROWS,
            rows,
        }
    }
}

fn row(key: i64, content: u64) -> Row {
    Row {
        key: Key::Integer(key),
        json: Ok(content.to_string().into_bytes()),
        version: Vec::new(),
    }
}

/// One process's view of the table or of the queue.
struct Process<'a> {
    world: &'a RefCell<World>,
    expected: Option<Vec<u8>>,
}

fn look(world: &RefCell<World>, starts_at_end: bool) -> Result<()> {
    let process = || Process {
        world,
        expected: None,
    };
    if world.borrow().is_outbox {
        return outbox::look(&mut process(), &mut process());
    }
    let is_calm = world.borrow().is_calm;
    let look = Look {
        limits: LIMITS,
        starts_at_end,
        is_quick: !is_calm && world.borrow_mut().rng.bool(),
        now_seconds: 0,
    };
    look.run(&mut process(), &mut process())
}

impl Process<'_> {
    /// What may happen before and after each call.
    fn meanwhile(&self) -> Result<()> {
        let mut world = self.world.borrow_mut();
        if world.is_calm {
            return Ok(());
        }
        for _ in 0..world.rng.u8(..3) {
            world.write();
        }
        let luck = world.rng.u8(..100);
        drop(world);
        match luck {
            0..3 => Err(Error::failed("killed")),
            3 => look(self.world, false).or(Ok(())),
            _ => Ok(()),
        }
    }

    fn call<T>(&self, call: impl FnOnce(&mut World) -> T) -> Result<T> {
        self.meanwhile()?;
        let answer = call(&mut self.world.borrow_mut());
        self.meanwhile()?;
        Ok(answer)
    }
}

impl GrowingTable for Process<'_> {
    fn identity(&self) -> Identity {
        Identity::default()
    }

    fn reuses_keys(&self) -> bool {
        false
    }

    fn highest_keys(&mut self, count: usize) -> Result<Vec<i64>> {
        self.call(|world| world.rows.keys().rev().take(count).copied().collect())
    }

    fn lowest_keys(&mut self, ranges: &[Range]) -> Result<Vec<i64>> {
        self.call(|world| {
            let mut keys: Vec<i64> = world.rows.keys().copied().collect();
            if world.shows == Shows::UncommittedRows {
                keys.extend(world.open.iter().flat_map(|it| &it.keys));
            }
            let lowest = |(first, last): &Range| {
                keys.iter().filter(|key| (first..=last).contains(key)).min()
            };
            ranges.iter().filter_map(lowest).copied().collect()
        })
    }

    fn first_row(&mut self, range: Range) -> Result<Option<Row>> {
        self.call(|world| world.page(range).rows.into_iter().next())
    }

    fn page(&mut self, range: Range) -> Result<Page> {
        self.call(|world| world.page(range))
    }

    fn writers(&mut self) -> Result<Writers> {
        self.call(|world| {
            if world.shows != Shows::Writers {
                return Writers::default();
            }
            let numbers = world.open.iter().filter_map(|it| it.number);
            Writers {
                oldest: numbers.min().unwrap_or(world.next_number),
                next: world.next_number,
                names: world
                    .open
                    .iter()
                    .filter(|it| !it.keys.is_empty())
                    .map(|it| it.name.to_string())
                    .collect(),
            }
        })
    }
}

impl OutboxTable for Process<'_> {
    fn page_after(&mut self, key: Option<&Key>) -> Result<Page> {
        let first = match key {
            Some(Key::Integer(key)) => key + 1,
            _ => i64::MIN,
        };
        self.call(|world| world.page((first, i64::MAX)))
    }

    fn delete(&mut self, rows: &[(Key, u64)]) -> Result<()> {
        self.call(
            |World {
                 rows: table,
                 stored,
                 ..
             }| {
                table.retain(|key, content| {
                    let is_deleted =
                        rows.contains(&(Key::Integer(*key), row(*key, *content).digest()));
                    assert!(
                        !is_deleted || stored.contains(content),
                        "a row went before its event was stored"
                    );
                    !is_deleted
                });
            },
        )
    }
}

impl Destination for Process<'_> {
    fn bookmark(&mut self) -> Result<Option<Vec<u8>>> {
        self.expected = self.call(|world| world.bookmark.clone())?;
        Ok(self.expected.clone())
    }

    fn adopt<T>(&mut self, _take: impl FnMut(&Former) -> Result<Option<T>>) -> Result<Option<T>> {
        Ok(None)
    }

    fn commit(&mut self, payloads: &[&[u8]], next: &dyn Fn(usize) -> Vec<u8>) -> Result<()> {
        self.expected = self.call(|world| {
            if world.bookmark != self.expected {
                return Err(Error::failed("another process came first"));
            }
            let is_full = !world.is_calm && world.rng.u8(..10) == 0;
            let taken = if is_full {
                world.rng.usize(..=payloads.len())
            } else {
                payloads.len()
            };
            for payload in &payloads[..taken] {
                world.stored.push(serde_json::from_slice(payload).unwrap());
            }
            world.bookmark = Some(next(taken));
            if taken < payloads.len() {
                return Err(Error::failed("the queue is full"));
            }
            Ok(world.bookmark.clone())
        })??;
        Ok(())
    }

    fn report(&mut self, trouble: Error) {
        self.world.borrow_mut().troubles.push(trouble.message);
    }

    fn should_stop(&self) -> bool {
        false
    }
}

/// Gives how many rows were missed.
fn simulate(seed: u64, shows: Shows, is_outbox: bool) -> usize {
    let world = World::new(seed, shows, is_outbox);
    for _ in 0..30 {
        let _ = look(&world, false);
    }
    world.borrow_mut().is_calm = true;
    let open = std::mem::take(&mut world.borrow_mut().open);
    open.iter()
        .flat_map(|it| &it.keys)
        .for_each(|key| world.borrow_mut().put(*key));
    look(&world, false).unwrap();
    look(&world, false).unwrap();
    let mut world = world.into_inner();
    world.stored.sort_unstable();
    assert!(
        world.stored.is_sorted_by(|a, b| a < b),
        "seed {seed}: a row was stored twice"
    );
    assert!(
        world.troubles.iter().all(|it| it.contains("wait")),
        "seed {seed}: {:?}",
        world.troubles
    );
    if is_outbox {
        assert!(world.rows.is_empty(), "seed {seed}");
    } else {
        let position: Position = decode(&world.bookmark.unwrap()).unwrap();
        assert_eq!(position.gap_count(), 0, "seed {seed}");
    }
    assert!(world.owed.len() > 10, "seed {seed}");
    world
        .owed
        .iter()
        .filter(|content| !world.stored.contains(content))
        .count()
}

#[test]
fn each_committed_row_of_a_growing_table_is_stored_once() {
    for seed in 0..SEEDS {
        assert_eq!(simulate(seed, Shows::Writers, false), 0, "seed {seed}");
        assert_eq!(
            simulate(seed, Shows::UncommittedRows, false),
            0,
            "seed {seed}"
        );
    }
}

#[test]
fn the_model_misses_rows_if_open_transactions_are_not_heeded() {
    assert!((0..SEEDS).any(|seed| simulate(seed, Shows::Nothing, false) > 0));
}

#[test]
fn each_row_of_an_outbox_is_stored_once_as_it_last_was_and_then_deleted() {
    for seed in 0..SEEDS {
        assert_eq!(simulate(seed, Shows::Nothing, true), 0, "seed {seed}");
    }
}

/// A calm world whose table has these keys.
fn table_of(keys: &[i64]) -> RefCell<World> {
    let world = World::new(0, Shows::UncommittedRows, false);
    world.borrow_mut().is_calm = true;
    keys.iter().for_each(|key| world.borrow_mut().put(*key));
    world
}

#[test]
fn starting_at_the_end_does_not_pass_over_a_row_that_is_not_committed() {
    let world = table_of(&[1, 2, 3, 4, 5, 7]);
    world.borrow_mut().open.push(Transaction {
        name: 0,
        number: None,
        keys: vec![6],
    });
    look(&world, true).unwrap();
    world.borrow_mut().put(6);
    look(&world, true).unwrap();
    assert_eq!(world.borrow().stored, [world.borrow().rows[&6]]);
}

#[test]
fn keys_that_went_back_are_reported_and_updates_and_purges_are_not() {
    /// The keys to delete and then to write before each look, and whether any look reports.
    type Case = (&'static [(&'static [i64], &'static [i64])], bool);
    let cases: [Case; 9] = [
        (&[(&[1], &[]), (&[2, 3], &[1, 2, 3, 4])], true),
        (&[(&[], &[3])], false),
        (&[(&[], &[1]), (&[], &[3, 4])], false),
        (&[(&[1, 2], &[3])], false),
        (&[(&[1, 2, 3], &[]), (&[], &[4])], false),
        (&[(&[1, 2, 3], &[1])], true),
        (&[(&[1, 2, 3], &[1, 2, 3, 4])], true),
        (&[(&[1, 2, 3], &[1, 2, 4])], true),
        (&[(&[1, 2, 3], &[]), (&[], &[2, 3, 4])], true),
    ];
    for (steps, is_reported) in cases {
        let world = table_of(&[1, 2, 3]);
        look(&world, false).unwrap();
        for (deleted, written) in steps {
            world
                .borrow_mut()
                .rows
                .retain(|key, _| !deleted.contains(key));
            written.iter().for_each(|key| world.borrow_mut().put(*key));
            look(&world, false).unwrap();
        }
        assert_eq!(
            !world.borrow().troubles.is_empty(),
            is_reported,
            "{steps:?}"
        );
    }
}
