//! One look at a table whose rows are deleted once they are stored.
//!
//! Each page takes three steps, and a kill may come after any:
//!
//! 1. Its events are committed, with a bookmark that has each row's key and digest.
//! 2. The rows that still have those digests are deleted. A row that has changed stays, and is read as a new one.
//! 3. The bookmark is emptied.
//!
//! A look begins with steps 2 and 3 for whatever the bookmark has.
//!
//! A table that was read as a growing one has rows that are stored already. They go the same way with no event, if it is
//! sure that they were stored. If it is not, they stay and are reported.

use super::growing::{GrowingTable, compare_with_witnesses};
use super::position::Position;
use super::row::{Destination, Former, Key, Kinship, Page, decode, encode};
use super::undeleted::Undeleted;
use crate::error::{Error, Result};

pub trait OutboxTable: GrowingTable {
    fn page_after(&mut self, key: Option<&Key>) -> Result<Page>;

    /// Deletes those of the rows that have these digests. It fails if one of those stays.
    fn delete(&mut self, rows: &[(Key, u64)]) -> Result<()>;
}

pub fn look(table: &mut impl OutboxTable, destination: &mut impl Destination) -> Result<()> {
    let mut undeleted = match destination.bookmark()? {
        Some(bookmark) => decode(&bookmark)?,
        None => first_bookmark(destination)?,
    };
    delete(table, destination, &mut undeleted)?;
    let mut passed = None;
    let mut last_unsure = None;
    while !destination.should_stop() {
        let page = table.page_after(passed.as_ref())?;
        last_unsure = last_unsure.max(take(&page, table, destination, &mut undeleted)?);
        if page.is_last {
            return keep_only_unsure(last_unsure, destination, undeleted);
        }
        passed = page.rows.last().map(|row| row.key.clone());
    }
    Ok(())
}

fn first_bookmark(destination: &mut impl Destination) -> Result<Undeleted> {
    let adopted =
        destination.adopt(|former: &Former| match (former.kinship, former.is_outbox) {
            // A row is deleted only if it has its digest, so this is safe even if the table is another.
            (Kinship::SameTable | Kinship::SameName, true) => {
                let undeleted: Undeleted = decode(&former.bookmark)?;
                let before = undeleted
                    .before
                    .filter(|_| former.kinship == Kinship::SameTable);
                Ok(Some(Undeleted {
                    before,
                    ..undeleted
                }))
            }
            (Kinship::SameTable, false) => Ok(Some(Undeleted {
                before: Some(decode(&former.bookmark)?),
                ..Undeleted::default()
            })),
            _ => Ok(None),
        })?;
    if let Some(undeleted) = &adopted {
        destination.commit(&[], &|_| encode(undeleted))?;
    }
    Ok(adopted.unwrap_or_default())
}

/// Stores and deletes a page. Gives the highest key that it left, because its row may have been stored before.
fn take(
    page: &Page,
    table: &mut impl OutboxTable,
    destination: &mut impl Destination,
    undeleted: &mut Undeleted,
) -> Result<Option<i64>> {
    let read_key = |key: &Key, before: &Position| key.integer().filter(|key| before.has_read(*key));
    if let Some(before) = &mut undeleted.before
        && (page.rows.iter()).any(|row| read_key(&row.key, before) > Some(before.unsure_up_to))
    {
        let top = table.highest_keys(1)?.first().copied();
        compare_with_witnesses(table, before, top)?;
    }
    let before = undeleted.before.as_ref();
    let mut last_unsure = None;
    let mut payloads = Vec::with_capacity(page.rows.len());
    let mut new_rows = Vec::with_capacity(page.rows.len());
    for row in &page.rows {
        let read = before.and_then(|it| Some((read_key(&row.key, it)?, it.unsure_up_to)));
        match (&row.json, read) {
            (_, Some((key, unsure_up_to))) if key <= unsure_up_to => last_unsure = Some(key),
            (Err(trouble), _) => destination.report(trouble.clone()),
            (Ok(_), Some(_)) => undeleted.rows.push((row.key.clone(), row.digest())),
            (Ok(json), None) => {
                payloads.push(json.as_slice());
                new_rows.push((row.key.clone(), row.digest()));
            }
        }
    }
    let stored_before = undeleted.rows.len();
    undeleted.rows.extend(new_rows);
    if !undeleted.rows.is_empty() {
        undeleted.page += 1;
        destination.commit(&payloads, &|taken| {
            encode(&Undeleted {
                page: undeleted.page,
                rows: undeleted.rows[..stored_before + taken].to_vec(),
                before: undeleted.before.clone(),
            })
        })?;
        delete(table, destination, undeleted)?;
    }
    Ok(last_unsure)
}

/// Once a look has seen the whole table, the other keys that were read before are free for new rows.
fn keep_only_unsure(
    last_unsure: Option<i64>,
    destination: &mut impl Destination,
    mut undeleted: Undeleted,
) -> Result<()> {
    let before = undeleted.before.take();
    if let Some((mut position, key)) = before.clone().zip(last_unsure) {
        destination.report(may_have_been_stored(key));
        position.cut_back_to(key);
        undeleted.before = Some(position);
    }
    if undeleted.before == before {
        return Ok(());
    }
    destination.commit(&[], &|_| encode(&undeleted))
}

fn may_have_been_stored(key: i64) -> Error {
    let message = format!(
        "rows up to the key {key} stay, since not all may have been stored before delete = true was set"
    );
    Error::failed(message).hint(format!(
        "delete those that need not be stored, and give the others keys above {key}"
    ))
}

fn delete(
    table: &mut impl OutboxTable,
    destination: &mut impl Destination,
    undeleted: &mut Undeleted,
) -> Result<()> {
    if undeleted.rows.is_empty() {
        return Ok(());
    }
    table.delete(&undeleted.rows)?;
    undeleted.rows.clear();
    destination.commit(&[], &|_| encode(undeleted))
}
