//! The rows in a piece of CSV, each with its place and with whether its quotes are sound.
//!
//! The `csv` crate finds a reading for any input. That would let one stray quote swallow the rows after it.

use std::io::{Chain, Read};
use std::ops::Range;

use csv::ByteRecord;
use memchr::{memchr_iter, memchr2, memrchr2};

use crate::source::stream::parser::InputState;

/// Keeps the crate from dropping a byte order mark, which would shift every offset.
const BEFORE: &[u8] = b"\n";
/// A last row ends at the first of these. Only a quoted cell that is still open takes both.
const AFTER: &[u8] = b"\n\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    Sound,
    /// A quoted cell goes on after its closing quote.
    Stray,
    Unclosed,
}

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// Whether spaces follow the delimiters and belong to no cell, as in a table that a person typed.
    pub is_spaced: bool,
}

impl Dialect {
    pub fn of_header(line: &[u8], delimiter: u8) -> Self {
        let mut later_cells = line.split(|byte| *byte == delimiter).skip(1).peekable();
        let is_spaced = later_cells.peek().is_some() && later_cells.all(|it| it.starts_with(b" "));
        Self {
            delimiter,
            is_spaced,
        }
    }

    fn without_spaces(self, row: &[u8]) -> Vec<u8> {
        let mut kept = Vec::with_capacity(row.len());
        let mut is_at_cell_start = true;
        let mut is_quoted_cell = false;
        let mut is_in_quotes = false;
        for &byte in row {
            if is_at_cell_start && byte == b' ' {
                continue;
            }
            if is_at_cell_start {
                is_quoted_cell = byte == b'"';
            }
            is_in_quotes ^= is_quoted_cell && byte == b'"';
            is_at_cell_start = !is_in_quotes && byte == self.delimiter;
            kept.push(byte);
        }
        kept
    }
}

pub struct Row {
    /// Without its line ending.
    pub range: Range<usize>,
    pub quoting: Quoting,
}

type Padded<'a> = Chain<Chain<&'a [u8], &'a [u8]>, &'a [u8]>;

pub struct Rows<'a> {
    bytes: &'a [u8],
    dialect: Dialect,
    reader: csv::Reader<Padded<'a>>,
    /// Those of the last row.
    pub cells: ByteRecord,
    end: usize,
}

impl<'a> Rows<'a> {
    pub fn new(bytes: &'a [u8], dialect: Dialect) -> Self {
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(dialect.delimiter)
            .from_reader(BEFORE.chain(bytes).chain(AFTER));
        Self {
            bytes,
            dialect,
            reader,
            cells: ByteRecord::new(),
            end: 0,
        }
    }

    pub fn next_row(&mut self) -> Option<Row> {
        let has_row = self.reader.read_byte_record(&mut self.cells);
        if !has_row.expect("a flexible reader of bytes in memory cannot fail") {
            return None;
        }
        let endings = self.bytes[self.end..].iter().take_while(is_line_ending);
        let start = self.end + endings.count();
        // The reader stops after the first byte of a line ending.
        let end = self.reader.position().byte() as usize - BEFORE.len() - 1;
        self.end = end.min(self.bytes.len());
        let quoting = if end > self.bytes.len() {
            Quoting::Unclosed
        } else if self.dialect.is_spaced {
            self.read_again_without_spaces(start..end)
        } else if accounts_for(&self.cells, &self.bytes[start..end]) {
            Quoting::Sound
        } else {
            Quoting::Stray
        };
        Some(Row {
            range: start..self.end,
            quoting,
        })
    }

    /// The crate takes a quote after a space for part of the cell.
    fn read_again_without_spaces(&mut self, range: Range<usize>) -> Quoting {
        let row = self.dialect.without_spaces(&self.bytes[range]);
        let dialect = Dialect {
            is_spaced: false,
            ..self.dialect
        };
        let mut rows = Rows::new(&row, dialect);
        let quoting = rows.next_row().map(|row| row.quoting);
        self.cells = rows.cells;
        match quoting {
            Some(Quoting::Stray | Quoting::Unclosed) => Quoting::Stray,
            Some(Quoting::Sound) | None => Quoting::Sound,
        }
    }
}

/// Whether `raw` is just these cells, each either bare or properly quoted.
fn accounts_for(cells: &ByteRecord, raw: &[u8]) -> bool {
    let mut start = 0;
    for cell in cells {
        let mut end = start + cell.len();
        if raw.get(start) == Some(&b'"') {
            end += memchr_iter(b'"', cell).count() + 2;
            if raw.get(end - 1) != Some(&b'"') {
                return false;
            }
        }
        start = end + 1;
    }
    start == raw.len() + 1
}

fn is_line_ending(byte: &&u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// The length of the line ending that `bytes` begin with: a newline after any carriage returns, or one of those alone.
pub fn line_ending_bytes(bytes: &[u8]) -> usize {
    let returns = bytes.iter().take_while(|byte| **byte == b'\r').count();
    match bytes.get(returns) {
        Some(b'\n') => returns + 1,
        _ => returns,
    }
}

/// The first line, with its ending.
pub fn first_line(bytes: &[u8]) -> &[u8] {
    match memchr2(b'\r', b'\n', bytes) {
        Some(end) => &bytes[..end + line_ending_bytes(&bytes[end..])],
        None => bytes,
    }
}

/// Leaves out a last line that may go on, or whose carriage return may yet be followed by a newline.
pub fn whole_lines(bytes: &[u8], state: InputState) -> &[u8] {
    if state == InputState::Ended {
        return bytes;
    }
    let returns = bytes.iter().rev().take_while(|byte| **byte == b'\r');
    let last_ending = memrchr2(b'\r', b'\n', &bytes[..bytes.len() - returns.count()]);
    &bytes[..last_ending.map_or(0, |ending| ending + 1)]
}
