//! One look at a table whose keys grow. `position` decides what is unread.

use std::time::Duration;

use super::position::{Position, Range, Writers};
use super::row::{Destination, Former, Kinship, Page, Row, decode, encode};
use super::undeleted::Undeleted;
use super::witnesses::{Identity, Sighting};
use crate::error::{Error, Result};

/// How long keys that were given out again are reported, so that a kill cannot lose the report.
const REUSE_REPORT_SECONDS: u64 = 3600;
/// Late rows are committed together, up to about this much.
const LATE_BYTES: usize = 1 << 20;

/// Each call sees what was committed before it.
pub trait GrowingTable {
    fn identity(&self) -> Identity;

    /// Whether the database gives a new row the key of a deleted one that was the newest.
    fn reuses_keys(&self) -> bool;

    /// Highest first.
    fn highest_keys(&mut self, count: usize) -> Result<Vec<i64>>;

    /// The lowest key of each range that has a row, which may not be committed yet.
    fn lowest_keys(&mut self, ranges: &[Range]) -> Result<Vec<i64>>;

    fn first_row(&mut self, range: Range) -> Result<Option<Row>>;

    fn page(&mut self, range: Range) -> Result<Page>;

    fn writers(&mut self) -> Result<Writers>;
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The newest gaps, which are never forgotten.
    pub kept_gaps: usize,
    /// The newest gaps, which even a quick look searches.
    pub quick_gaps: usize,
    /// With more gaps than this, no higher key is read until some can be forgotten.
    pub max_gaps: usize,
    /// How many times to wait for that in one look, and how long each time.
    pub waits: u32,
    pub wait: Duration,
    /// Among how many of the highest keys `start = "end"` looks for gaps.
    pub last_keys: usize,
}

impl Limits {
    pub const USUAL: Self = Self {
        kept_gaps: 1000,
        quick_gaps: 50,
        max_gaps: 20_000,
        waits: 10,
        wait: Duration::from_millis(200),
        last_keys: 10_000,
    };
}

pub struct Look {
    pub limits: Limits,
    pub starts_at_end: bool,
    /// Whether to search only the newest gaps.
    pub is_quick: bool,
    pub now_seconds: u64,
}

struct Run<'a, T, D> {
    table: &'a mut T,
    destination: &'a mut D,
    limits: Limits,
    position: Position,
    /// The position as the destination has it.
    committed: Option<Position>,
}

impl Look {
    pub fn run(
        &self,
        table: &mut impl GrowingTable,
        destination: &mut impl Destination,
    ) -> Result<()> {
        let committed: Option<Position> =
            destination.bookmark()?.as_deref().map(decode).transpose()?;
        let position = match &committed {
            Some(position) => position.clone(),
            None => self.first_position(table, destination)?,
        };
        let mut run = Run {
            table,
            destination,
            limits: self.limits,
            position,
            committed,
        };
        let top = run.table.highest_keys(1)?.first().copied();
        run.check_keys(top, self.now_seconds)?;
        run.read_up_to(top.unwrap_or(i64::MIN), self.is_quick)?;
        run.commit(&[])
    }

    fn first_position(
        &self,
        table: &mut impl GrowingTable,
        destination: &mut impl Destination,
    ) -> Result<Position> {
        match destination.adopt(|former| position_in(former, table))? {
            Some(position) => Ok(position),
            None if self.starts_at_end => end_of(table, self.limits.last_keys),
            None => Ok(Position::after(i64::MIN)),
        }
    }
}

/// The position that a former bookmark gives, if it was for this table.
fn position_in(former: &Former, table: &mut impl GrowingTable) -> Result<Option<Position>> {
    let is_same_table = former.kinship == Kinship::SameTable;
    if !former.is_outbox {
        let position = decode(&former.bookmark)?;
        return Ok((is_same_table || has_rows_of(&position, table)?).then_some(position));
    }
    if !is_same_table {
        return Ok(None);
    }
    let Undeleted { rows, before, .. } = decode(&former.bookmark)?;
    let mut position = before.unwrap_or(Position::after(i64::MIN));
    let keys = rows.iter().filter_map(|(key, _)| key.integer());
    let ranges: Vec<Range> = keys.map(|key| (key, key)).collect();
    for key in table.lowest_keys(&ranges)? {
        position.mark_read(key);
    }
    Ok(Some(position))
}

/// Whether the table has the last row that was read, and no other in place of the first.
fn has_rows_of(position: &Position, table: &mut impl GrowingTable) -> Result<bool> {
    let mut matches = |witness: Option<(i64, u64)>| -> Result<Option<bool>> {
        let Some((key, digest)) = witness else {
            return Ok(None);
        };
        let row = table.first_row((key, key))?;
        Ok(row.map(|row| row.content_digest() == digest))
    };
    let witnesses = &position.witnesses;
    Ok(matches(witnesses.last())? == Some(true) && matches(witnesses.first())? != Some(false))
}

/// Holds the table against the position's witnesses, and says whether its keys have been given out again. `top` is its
/// highest key.
pub fn compare_with_witnesses(
    table: &mut impl GrowingTable,
    position: &mut Position,
    top: Option<i64>,
) -> Result<bool> {
    let high = position.high;
    let Some(top) = top.filter(|top| *top >= high) else {
        position.witnesses.miss_last();
        if top.is_some() {
            position.unsure_up_to = high;
        }
        return Ok(false);
    };
    let (identity, reuses_keys) = (table.identity(), table.reuses_keys());
    let mut sight = |range| -> Result<_> {
        let row = table.first_row(range)?;
        Ok(row.map(|row| (key_of(&row), row.content_digest())))
    };
    let is_replaced = position.witnesses.compare(&Sighting {
        table: identity,
        reuses_keys,
        first: sight((i64::MIN, top))?,
        last: sight((high, high))?,
    });
    if is_replaced {
        position.unsure_up_to = high;
    }
    Ok(is_replaced)
}

/// A row that is not committed yet is not there to be passed over, so the gaps near the end are kept.
fn end_of(table: &mut impl GrowingTable, last_keys: usize) -> Result<Position> {
    let keys = table.highest_keys(last_keys)?;
    let mut position = Position::after(keys.get(last_keys - 1).copied().unwrap_or(i64::MIN));
    keys.iter().rev().for_each(|key| position.mark_read(*key));
    position.unsure_up_to = position.high;
    Ok(position)
}

fn key_of(row: &Row) -> i64 {
    row.key
        .integer()
        .expect("a range of integers has only integer keys")
}

impl<T: GrowingTable, D: Destination> Run<'_, T, D> {
    fn check_keys(&mut self, top: Option<i64>, now_seconds: u64) -> Result<()> {
        let high = self.position.high;
        if compare_with_witnesses(self.table, &mut self.position, top)? {
            self.position.witnesses.reuse = Some((now_seconds, high));
        }
        if let Some(top) = top.filter(|top| *top < high) {
            self.destination.report(keys_went_back(top, high));
        }
        if let Some((seconds, high)) = self.position.witnesses.reuse
            && now_seconds.abs_diff(seconds) < REUSE_REPORT_SECONDS
        {
            self.destination.report(match self.table.reuses_keys() {
                true => key_may_have_been_reused(high),
                false => keys_were_reused(high),
            });
        }
        Ok(())
    }

    fn is_crowded(&self) -> bool {
        self.position.gap_count() > self.limits.max_gaps
    }

    /// Rows that come meanwhile are left for the next look, so that this one ends.
    fn read_up_to(&mut self, top: i64, is_quick: bool) -> Result<()> {
        self.read_gaps(is_quick && !self.is_crowded())?;
        // It is ahead of `high` after a row that cannot be stored.
        let mut passed = self.position.high;
        let mut waits = 0;
        while passed < top && !self.destination.should_stop() {
            if !self.is_crowded() {
                let page = self.table.page((passed + 1, top))?;
                passed = page
                    .rows
                    .last()
                    .filter(|_| !page.is_last)
                    .map_or(top, key_of);
                self.commit(&page.rows)?;
                waits = 0;
                continue;
            }
            if waits > self.limits.waits {
                self.destination.report(too_many_gaps(self.position.high));
                break;
            }
            if waits > 0 {
                std::thread::sleep(self.limits.wait);
            }
            waits += 1;
            self.read_gaps(false)?;
        }
        Ok(())
    }

    fn read_gaps(&mut self, is_quick: bool) -> Result<()> {
        let Limits {
            kept_gaps,
            quick_gaps,
            ..
        } = self.limits;
        let mut settled = i64::MIN;
        if !is_quick && self.position.gap_count() > kept_gaps {
            settled = self.position.settle(self.table.writers()?);
        }
        let gaps = self
            .position
            .newest_gaps(if is_quick { quick_gaps } else { usize::MAX });
        let found = self.table.lowest_keys(&gaps)?;
        self.position.forget_gaps(settled, &found, kept_gaps);
        let occupied: Vec<Range> = found
            .iter()
            .filter_map(|key| self.position.gap_with(*key))
            .collect();
        let mut late = Vec::new();
        let mut late_bytes = 0;
        for (mut first, last) in occupied {
            while first <= last && !self.destination.should_stop() {
                let page = self.table.page((first, last))?;
                first = page
                    .rows
                    .last()
                    .filter(|_| !page.is_last)
                    .map_or(last, key_of)
                    + 1;
                let sizes = page
                    .rows
                    .iter()
                    .map(|row| row.json.as_ref().map_or(size_of::<Row>(), Vec::len));
                late_bytes += sizes.sum::<usize>();
                late.extend(page.rows);
                if late_bytes >= LATE_BYTES {
                    self.commit(&std::mem::take(&mut late))?;
                    late_bytes = 0;
                }
            }
        }
        if late.is_empty() {
            Ok(())
        } else {
            self.commit(&late)
        }
    }

    /// A row that cannot be stored is not marked as read, so each look meets it again.
    fn commit(&mut self, rows: &[Row]) -> Result<()> {
        let mut sound = Vec::with_capacity(rows.len());
        let mut payloads = Vec::with_capacity(rows.len());
        for row in rows {
            match &row.json {
                Ok(json) => {
                    sound.push(row);
                    payloads.push(json.as_slice());
                }
                Err(trouble) => self.destination.report(trouble.clone()),
            }
        }
        if sound.is_empty() && self.committed.as_ref() == Some(&self.position) {
            return Ok(());
        }
        let after = |taken: usize| {
            let mut position = self.position.clone();
            sound[..taken]
                .iter()
                .for_each(|row| position.mark_read(key_of(row)));
            if let Some(last) = sound[..taken]
                .last()
                .filter(|row| key_of(row) > self.position.high)
            {
                position
                    .witnesses
                    .take_last(key_of(last), last.content_digest());
            }
            position
        };
        self.destination
            .commit(&payloads, &|taken| encode(&after(taken)))?;
        self.position = after(sound.len());
        self.committed = Some(self.position.clone());
        Ok(())
    }
}

fn keys_went_back(top: i64, high: i64) -> Error {
    let message =
        format!("the keys went back: the highest is {top}, and rows up to {high} have been read");
    Error::failed(message).hint(format!(
        "after a restore, make the keys go on above {high}, and give new keys to the rows added since; \
         if the newest rows were only deleted, the next row ends this"
    ))
}

fn keys_were_reused(high: i64) -> Error {
    let message = format!(
        "the keys went back and have grown again: rows up to {high} are not the ones that were read"
    );
    Error::failed(message)
        .hint("give new keys to the rows that were added since the restore, and they are read")
}

fn key_may_have_been_reused(high: i64) -> Error {
    let message = format!(
        "the row with the key {high} is not the one that was read: it was updated, \
         or the keys went back because the newest rows were deleted"
    );
    Error::failed(message).hint(format!(
        "give keys above {high} to any new rows up to it, and they are read; \
         in SQLite, declare the key with AUTOINCREMENT, so that none is used again"
    ))
}

fn too_many_gaps(high: i64) -> Error {
    let message =
        format!("rows above {high} wait, since too many lower keys may still be committed");
    Error::failed(message)
        .hint("end the database's oldest transaction, and mend any rows that are reported")
}
