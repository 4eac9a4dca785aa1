//! Finding a table's header and delimiter, and refusing a table whose first row is not a header.

use std::collections::HashSet;

use csv::ByteRecord;

use super::options::{CsvOptions, is_delimiter};
use super::rows::{Dialect, Quoting, Rows, first_line, is_blank, line_ending_bytes};
use crate::error::{Error, Result};
use crate::source::stream::parser::InputState;

const DELIMITERS: [u8; 3] = *b",;\t";
/// Tried only if none of the others is in the header.
const LAST_RESORT_DELIMITER: u8 = b'|';
/// How many rows after the header are looked at, at most.
const SAMPLE_ROWS: usize = 10;
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
const TITLE_HINT: &str =
    "say which line has the column names with --header-line N, even if it is this one";

#[derive(Clone)]
pub struct Header {
    pub dialect: Dialect,
    /// For each column `"name":`, or nothing if it has no name.
    pub keys: Vec<Option<String>>,
    /// As it is written, without its line ending.
    pub text: Vec<u8>,
    /// How much of the input comes before the first row.
    pub end: usize,
    /// Whether lines end with a carriage return alone.
    pub has_bare_returns: bool,
}

/// Whether to check that the first row is not a title.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scrutiny {
    Full,
    /// The user has said where the header is, or rows have been stored under it.
    Trusted,
}

/// The start of a table, as it reads with one delimiter.
struct Sample {
    dialect: Dialect,
    header: ByteRecord,
    header_bytes: usize,
    quoting: Quoting,
    rows: Vec<ByteRecord>,
}

impl Sample {
    fn read(bytes: &[u8], delimiter: u8) -> Option<Self> {
        let dialect = Dialect::of_header(first_line(bytes), delimiter);
        let mut rows = Rows::new(bytes, dialect);
        let first = rows.next_row()?;
        let mut sample = Self {
            dialect,
            header: rows.cells.clone(),
            header_bytes: first.range.end,
            quoting: first.quoting,
            rows: Vec::new(),
        };
        while sample.rows.len() < SAMPLE_ROWS
            && let Some(row) = rows.next_row()
        {
            if row.quoting == Quoting::Sound && !rows.cells.iter().all(is_blank) {
                sample.rows.push(rows.cells.clone());
            }
        }
        Some(sample)
    }

    fn splits_header(&self) -> bool {
        self.quoting == Quoting::Sound && self.header.len() > 1
    }

    fn fits(&self, row: &ByteRecord) -> bool {
        row.len() == self.header.len()
    }

    /// The commonest width among the rows that have more than `cells`, after how many have it.
    fn commonest_width_over(&self, cells: usize) -> Option<(usize, usize)> {
        let widths = || self.rows.iter().map(ByteRecord::len);
        let count = |width| widths().filter(|other| *other == width).count();
        let wider = widths().filter(|width| *width > cells);
        wider.map(|width| (count(width), width)).max()
    }
}

impl Header {
    /// `bytes` are the first whole lines of the input. `None` if they hold no header, or too little to judge it by.
    pub fn find(
        bytes: &[u8],
        state: InputState,
        options: &CsvOptions,
        scrutiny: Scrutiny,
    ) -> Result<Option<Self>> {
        let declared = declared_delimiter(first_line(bytes));
        let first_possible_line = if declared.is_some() { 2 } else { 1 };
        let wanted_line = options.header_line.unwrap_or(1).max(first_possible_line);
        let Some((start, line)) = first_filled_line(bytes, wanted_line) else {
            if state == InputState::Ended && options.header_line.is_some() && !bytes.is_empty() {
                let message = format!("there is no header at line {wanted_line} or after it");
                return Err(Error::failed(message));
            }
            return Ok(None);
        };
        let table = &bytes[start..];
        let samples = read_samples(table, options.delimiter.or(declared));
        let at_line = |error: Error| error.context(format!("line {line}"));
        if state == InputState::Open && needs_more(&samples) {
            return Ok(None);
        }
        let sample = choose(&samples).map_err(at_line)?;
        let text = &table[..sample.header_bytes];
        check_text(text).map_err(at_line)?;
        if scrutiny == Scrutiny::Full && options.header_line.is_none() {
            check_is_no_title(sample, &samples).map_err(at_line)?;
            check_is_no_row(sample).map_err(at_line)?;
        }
        let ending = &table[text.len()..];
        let ending = &ending[..line_ending_bytes(ending)];
        Ok(Some(Self {
            dialect: sample.dialect,
            keys: keys_of(sample).map_err(at_line)?,
            text: text.to_vec(),
            end: start + text.len() + ending.len(),
            has_bare_returns: ending.ends_with(b"\r"),
        }))
    }
}

/// The delimiter in Excel's `sep=;`.
fn declared_delimiter(line: &[u8]) -> Option<u8> {
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    let (word, rest) = line.split_at_checked(4)?;
    let (delimiter, rest) = rest.split_first()?;
    let is_padding = |byte: &u8| byte == delimiter || b"\"\r\n".contains(byte);
    let is_declaration = word.eq_ignore_ascii_case(b"sep=") && rest.iter().all(is_padding);
    (is_declaration && is_delimiter(*delimiter)).then_some(*delimiter)
}

/// The offset and the number of the first line from `wanted_line` on that is not an empty row.
fn first_filled_line(bytes: &[u8], wanted_line: u64) -> Option<(usize, u64)> {
    let is_filler = |byte: &u8| b" \"\r\n".contains(byte) || DELIMITERS.contains(byte);
    let mut start = 0;
    let mut number = 1;
    while start < bytes.len() {
        let line = first_line(&bytes[start..]);
        if number >= wanted_line && !line.iter().all(is_filler) {
            return Some((start, number));
        }
        start += line.len();
        let has_bare_returns = line.ends_with(b"\r");
        let returns = line.iter().rev().take_while(|byte| **byte == b'\r');
        number += if has_bare_returns {
            returns.count() as u64
        } else {
            1
        };
    }
    None
}

fn read_samples(table: &[u8], given: Option<u8>) -> Vec<Sample> {
    let delimiters = given.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let mut samples = Vec::new();
    for delimiter in delimiters {
        samples.extend(Sample::read(table, *delimiter));
    }
    if given.is_none() && !samples.iter().any(Sample::splits_header) {
        samples.extend(Sample::read(table, LAST_RESORT_DELIMITER).filter(Sample::splits_header));
    }
    samples
}

/// Whether the header, or the first row, has yet to arrive in one of the possible readings.
fn needs_more(samples: &[Sample]) -> bool {
    let splitting = || samples.iter().filter(|sample| sample.splits_header());
    if splitting().next().is_some() {
        return splitting().any(|sample| sample.rows.is_empty());
    }
    let is_unclosed = |sample: &Sample| sample.quoting == Quoting::Unclosed;
    samples.iter().any(is_unclosed) || samples.iter().all(|sample| sample.rows.is_empty())
}

/// This goes by the header and the first row alone, so that a file reads the same as it grows.
fn choose(samples: &[Sample]) -> Result<&Sample> {
    let mut possible: Vec<_> = samples.iter().filter(|it| it.splits_header()).collect();
    if possible.is_empty() {
        return Ok(&samples[0]);
    }
    let names: Vec<_> = possible
        .iter()
        .map(|it| name_of(it.dialect.delimiter))
        .collect();
    if possible.len() > 1 {
        possible.retain(|sample| sample.rows.first().is_none_or(|row| sample.fits(row)));
    }
    match possible[..] {
        [sample] => Ok(sample),
        _ => {
            let message = format!("the delimiter could be {}", names.join(" or "));
            Err(Error::failed(message)
                .hint("say which with --delimiter, or use --header-line N if this line is a title"))
        }
    }
}

fn name_of(delimiter: u8) -> &'static str {
    match delimiter {
        b',' => "a comma",
        b';' => "a semicolon",
        b'\t' => "a tab",
        _ => "a bar",
    }
}

fn check_text(header: &[u8]) -> Result<()> {
    if header.contains(&0) || std::str::from_utf8(header).is_err() {
        return Err(Error::failed("the header is not UTF-8 text")
            .hint("name its encoding, as in --encoding windows-1252 or --encoding utf-16le"));
    }
    Ok(())
}

fn check_is_no_title(chosen: &Sample, samples: &[Sample]) -> Result<()> {
    let title = |why: String| {
        Err(Error::failed(format!("this looks like a title, not a header: {why}")).hint(TITLE_HINT))
    };
    let columns = chosen.header.len();
    let fitting = chosen.rows.iter().filter(|row| chosen.fits(row)).count();
    for sample in samples {
        let is_own_reading = sample.dialect.delimiter == chosen.dialect.delimiter;
        let narrow = if is_own_reading { columns } else { 1 };
        let Some((count, width)) = sample.commonest_width_over(narrow) else {
            continue;
        };
        // A few rows of the wrong width are only bad rows.
        let outweighs_header = match columns {
            1 => count >= sample.rows.len().min(2),
            _ => count >= 2 && count > 2 * fitting,
        };
        if outweighs_header {
            return title(format!(
                "the rows below have {width} cells, and it has {columns}"
            ));
        }
    }
    // A first column with no name is usual for row numbers.
    for (index, name) in chosen.header.iter().enumerate().skip(1) {
        let mut cells = chosen.rows.iter().filter_map(|row| row.get(index));
        if is_blank(name) && cells.any(|cell| !is_blank(cell)) {
            return title(format!("column {} has values and no name", index + 1));
        }
    }
    Ok(())
}

/// Other columns may well be named by years or dates, but the first names what the rows are.
fn check_is_no_row(sample: &Sample) -> Result<()> {
    let is_figure_byte = |byte: &u8| byte.is_ascii_digit() || b" +-.,/:TZ".contains(byte);
    let first = sample.header.get(0).unwrap_or_default().trim_ascii();
    if first.first().is_some_and(u8::is_ascii_digit) && first.iter().all(is_figure_byte) {
        let message = "this looks like a row, not a header: it begins with a number or a date";
        return Err(Error::failed(message).hint(
            "put a line of column names above it, or say where they are with --header-line N",
        ));
    }
    Ok(())
}

fn keys_of(sample: &Sample) -> Result<Vec<Option<String>>> {
    if sample.quoting != Quoting::Sound {
        return Err(Error::failed("the header has a quote out of place")
            .hint("check --delimiter, or use --header-line N if this line is a title"));
    }
    if sample.header.len() > MAX_COLUMNS {
        let message = format!("the header has more than {MAX_COLUMNS} columns");
        return Err(Error::failed(message));
    }
    let mut seen = HashSet::new();
    let mut keys = Vec::new();
    for cell in &sample.header {
        let name = String::from_utf8_lossy(cell).trim().to_owned();
        if name.is_empty() {
            keys.push(None);
            continue;
        }
        let quoted = serde_json::Value::from(name).to_string();
        if !seen.insert(quoted.clone()) {
            let message = format!("the column name {quoted} is repeated");
            return Err(Error::failed(message)
                .hint("rename one of them, or use --header-line N if this is not the header"));
        }
        keys.push(Some(quoted + ":"));
    }
    Ok(keys)
}
