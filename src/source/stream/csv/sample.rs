//! The first lines of a table as they read with one delimiter, and which of them is the header.

use std::ops::Range;

use csv::ByteRecord;

use super::rows::{Dialect, Quoting, Rows, is_blank};
use crate::source::stream::parser::InputState;

/// A row that is not empty.
pub struct Line {
    pub cells: ByteRecord,
    /// Without its line ending.
    pub range: Range<usize>,
    pub quoting: Quoting,
}

impl Line {
    /// How many cells are filled. The first always counts, because a column of row numbers has no name.
    pub fn filled(&self) -> usize {
        let later_cells = self.cells.iter().skip(1);
        1 + later_cells.filter(|cell| !is_blank(cell)).count()
    }

    /// Whether the two are equally wide, but for delimiters at the end of one.
    pub fn fits(&self, other: &Self) -> bool {
        let is_sound = self.quoting == Quoting::Sound && other.quoting == Quoting::Sound;
        is_sound && self.is_blank_from(other.cells.len()) && other.is_blank_from(self.cells.len())
    }

    pub fn is_blank_from(&self, column: usize) -> bool {
        self.cells.iter().skip(column).all(is_blank)
    }

    fn is_comment(&self) -> bool {
        self.cells[0].starts_with(b"# ")
    }
}

pub struct Sample {
    pub delimiter: u8,
    pub lines: Vec<Line>,
}

impl Sample {
    pub fn read(bytes: &[u8], state: InputState, dialect: Dialect, max_lines: usize) -> Self {
        let mut rows = Rows::new(bytes, dialect);
        let mut lines = Vec::new();
        while lines.len() < max_lines
            && let Some(row) = rows.next_row()
        {
            let is_unfinished = row.quoting == Quoting::Unclosed && state == InputState::Open;
            if !is_unfinished && !rows.cells.iter().all(is_blank) {
                lines.push(Line {
                    cells: rows.cells.clone(),
                    range: row.range,
                    quoting: row.quoting,
                });
            }
        }
        Self {
            delimiter: dialect.delimiter,
            lines,
        }
    }

    /// The last comment stays if it fits the line below, since some programs write the header as a comment.
    pub fn drop_comments(&mut self) {
        let mut count = self.lines.iter().take_while(|it| it.is_comment()).count();
        if count > 0
            && let Some(below) = self.lines.get(count)
            && below.filled() > 1
            && self.lines[count - 1].fits(below)
        {
            count -= 1;
        }
        self.lines.drain(..count);
    }

    /// The first two neighbours that have the same number of cells, and more than one. They show what the table is like.
    pub fn first_pair(&self) -> Option<&[Line]> {
        let mut pairs = self.lines.windows(2);
        pairs.find(|pair| pair[0].filled() > 1 && pair[0].fits(&pair[1]))
    }

    pub fn splits_first_line(&self) -> bool {
        let first = self.lines.first();
        first.is_some_and(|line| line.quoting == Quoting::Sound && line.cells.len() > 1)
    }

    /// The first line that fills more than half of the table's columns.
    ///
    /// Nothing after the first pair counts, so a file has the same header as it grows.
    pub fn header_index(&self) -> usize {
        let Some(pair) = self.first_pair() else {
            return 0;
        };
        let columns = pair[0].filled().max(pair[1].filled());
        // A quote out of place may have swallowed the header, so such a line is never passed over.
        let is_title =
            |line: &&Line| line.quoting == Quoting::Sound && 2 * line.filled() <= columns;
        self.lines.iter().take_while(is_title).count()
    }
}
