//! A quote that is still open at the end of a growing table.
//!
//! It may begin a cell of several lines whose rest is yet to be written, or be a mistake that would hold up every later
//! row. It is a mistake if most of the lines after it are rows of the table, and they are many or the writer has paused.

use memchr::memchr_iter;

use super::header::Header;
use super::rows::{Quoting, Rows, first_line};
use crate::error::Error;

const MANY_LINES: usize = 100;

/// How long the rest of a cell has been waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Brief,
    /// The writer has paused after a whole line.
    Paused,
    /// The row is already too large to be stored.
    Overfull,
}

/// Whether the header's search has waited long enough for a quote among these first lines.
pub fn holds_up_header(lines: &[u8], wait: Wait) -> bool {
    let is_open = memchr_iter(b'"', lines).count() % 2 == 1;
    is_open && (wait != Wait::Brief || memchr_iter(b'\n', lines).count() > MANY_LINES)
}

/// If `lines` begin with a row that has an open quote, where the first line of that ends.
pub fn find(lines: &[u8], header: &Header) -> Option<usize> {
    let row = Rows::new(lines, header.dialect).next_row()?;
    let start = row.range.start;
    (row.quoting == Quoting::Unclosed).then(|| start + first_line(&lines[start..]).len())
}

/// `later` are the lines after the one with the quote.
pub fn is_mistake(later: &[u8], header: &Header, wait: Wait) -> bool {
    let mut rows = Rows::new(later, header.dialect);
    let (mut count, mut fitting) = (0, 0);
    while count < MANY_LINES && rows.next_row().is_some() {
        count += 1;
        fitting += usize::from([header.keys.len(), header.row_width].contains(&rows.cells.len()));
    }
    // Any line is a row of a table with one column.
    header.keys.len() > 1 && 2 * fitting > count && (wait != Wait::Brief || count == MANY_LINES)
}

pub fn refusal(line: u64) -> Error {
    Error::failed(format!(
        "line {line} has a quote that is not closed, so the rows from there on wait"
    ))
    .hint(format!(
        "if it never will be, give up that row with `spool tail FILE --skip-lines {line}`, \
         and the options that the file is read with"
    ))
}
