//! One look at a table whose rows are deleted once they are stored.
//!
//! Each page takes three steps, and a kill may come after any:
//!
//! 1. Its events are committed, with a bookmark that has each row's key and digest.
//! 2. The rows that still have those digests are deleted. A row that has changed stays, and is read as a new one.
//! 3. The bookmark is emptied.
//!
//! A look begins with steps 2 and 3 for whatever the bookmark has.

use bincode::{Decode, Encode};

use super::row::{Destination, Key, Page, decode, encode};
use crate::error::Result;

pub trait OutboxTable {
    fn page_after(&mut self, key: Option<&Key>) -> Result<Page>;

    /// Deletes those of the rows that have these digests. It fails if one of those stays.
    fn delete(&mut self, rows: &[(Key, u64)]) -> Result<()>;
}

#[derive(Default, Encode, Decode)]
struct Undeleted {
    /// Counts the pages. Without it, a process could not tell that another had taken a whole page since it looked.
    page: u64,
    rows: Vec<(Key, u64)>,
}

pub fn look(table: &mut impl OutboxTable, destination: &mut impl Destination) -> Result<()> {
    let bookmark = destination.bookmark()?;
    let mut undeleted: Undeleted = bookmark
        .as_deref()
        .map(decode)
        .transpose()?
        .unwrap_or_default();
    delete(table, destination, &mut undeleted)?;
    let mut passed = None;
    while !destination.should_stop() {
        let page = table.page_after(passed.as_ref())?;
        let mut payloads = Vec::with_capacity(page.rows.len());
        for row in &page.rows {
            match &row.json {
                Ok(json) => {
                    payloads.push(json.as_slice());
                    undeleted.rows.push((row.key.clone(), row.digest()));
                }
                Err(trouble) => destination.report(trouble.clone()),
            }
        }
        if !payloads.is_empty() {
            undeleted.page += 1;
            destination.commit(&payloads, &|taken| {
                let rows = undeleted.rows[..taken].to_vec();
                encode(&Undeleted { rows, ..undeleted })
            })?;
            delete(table, destination, &mut undeleted)?;
        }
        if page.is_last {
            break;
        }
        passed = page.rows.last().map(|row| row.key.clone());
    }
    Ok(())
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
