//! Finding a table's header and delimiter.
//!
//! The header is the first line that fills more than half of the table's columns, and what is above it is passed over.
//! If that line does not read as names above rows, the table is refused, with the line to use.

use std::collections::HashSet;

use csv::ByteRecord;

use super::doubt::{Doubt, doubt_about, has_cells_of};
use super::options::CsvOptions;
use super::rows::{Dialect, Quoting, first_line, line_ending_bytes};
use super::sample::{Line, Sample};
use crate::config::Delimiter;
use crate::error::{Error, Result};
use crate::source::stream::parser::InputState;
use crate::source::stream::text::BOM;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many lines that are not empty are looked at, at most.
const SAMPLE_LINES: usize = 100;
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
const ENCODING_HINT: &str =
    "name its encoding, as in --encoding windows-1252 or --encoding utf-16le";

#[derive(Clone)]
pub struct Header {
    pub dialect: Dialect,
    /// For each column `"name":`, or nothing if it has no name.
    pub keys: Vec<Option<String>>,
    /// The names as the input has them, by which the header is known when it comes again.
    names: Vec<Vec<u8>>,
    /// The width of the rows. It is not the header's if only one of the two ends with a delimiter.
    pub row_width: usize,
    /// How much of the input comes before the first row.
    pub end: usize,
    /// Whether lines end with a carriage return alone.
    pub has_bare_returns: bool,
}

/// Whether to check that the header reads as one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scrutiny {
    Full,
    /// Rows have been stored under it.
    Trusted,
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
        let start = line_starts(bytes).find(|(_, number)| *number >= wanted_line);
        let start = start.map_or(bytes.len(), |(offset, _)| offset);
        let table = &bytes[start..];
        let line_number = |line: &Line| {
            let starts = line_starts(bytes).take_while(|it| it.0 <= start + line.range.start);
            starts.last().map_or(1, |(_, number)| number)
        };

        let is_placed = options.header_line.is_some() || options.column_names.is_some();
        let samples = read_samples(table, state, options.delimiter.or(declared), is_placed);
        if samples.is_empty() {
            if state == InputState::Ended && options.header_line.is_some() && !bytes.is_empty() {
                let message = format!("there is no header at line {wanted_line} or after it");
                return Err(Error::failed(message));
            }
            if state == InputState::Ended && options.is_consumed && has_text(table) {
                return Err(would_be_lost("it has only comments"));
            }
            return Ok(None);
        }
        let has_header = options.header_line.is_some() || options.column_names.is_none();
        if state == InputState::Open && has_header && needs_more(&samples, is_placed) {
            return Ok(None);
        }
        let sample = choose(&samples, options.column_names.as_deref())?;
        let index = if is_placed { 0 } else { sample.header_index() };
        let line = &sample.lines[index];
        let at_line = |error: Error| error.context(format!("line {}", line_number(line)));
        let text = &table[line.range.clone()];
        if has_header {
            check_text(text).map_err(at_line)?;
        }
        check_cells(line).map_err(at_line)?;
        if scrutiny == Scrutiny::Full
            && !is_placed
            && let Some(doubt) = doubt_about(&sample.lines, index)
        {
            return Err(refusal(
                &doubt,
                line_number(line),
                doubt.rival.map(line_number),
            ));
        }

        if options.is_consumed && !is_placed {
            check_nothing_is_lost(table, &sample.lines[index..], line_number(line))?;
        }

        if scrutiny == Scrutiny::Full {
            check_rows_are_text(&table[line.range.start..])?;
        }

        let dialect = Dialect::of_header(first_line(text), sample.delimiter);
        let first_row = sample.lines.get(index + usize::from(has_header));
        let first_row = first_row.filter(|row| row.fits(line)).unwrap_or(line);
        let mut names = names_in(line);
        let keys = match &options.column_names {
            Some(given) => {
                check_count(given, line).map_err(at_line)?;
                let given: Vec<_> = given.iter().map(|name| name.clone().into_bytes()).collect();
                let keys = keys_of(&given)?;
                if !has_header {
                    names = given;
                }
                keys
            }
            None => keys_of(&names).map_err(at_line)?,
        };
        let ending = &table[line.range.end..];
        let ending = &ending[..line_ending_bytes(ending)];
        let header_bytes = if has_header {
            line.range.end + ending.len()
        } else {
            0
        };
        Ok(Some(Self {
            dialect,
            keys,
            names,
            row_width: first_row.cells.len(),
            end: start + header_bytes,
            has_bare_returns: ending.ends_with(b"\r"),
        }))
    }

    /// The header that holds from these cells on, if they are this one's names in any order.
    pub fn repeated_in(&self, cells: &ByteRecord) -> Option<Self> {
        let first = bare_name(cells.get(0)?);
        if self.keys.len() < 2 || !self.names.iter().any(|name| name == first) {
            return None;
        }
        let mut unused: Vec<_> = self.names.iter().zip(&self.keys).collect();
        let mut header = Self {
            keys: Vec::new(),
            names: Vec::new(),
            ..*self
        };
        for cell in cells.iter().map(bare_name) {
            match unused.iter().position(|(name, _)| *name == cell) {
                Some(index) => {
                    let (name, key) = unused.remove(index);
                    header.names.push(name.clone());
                    header.keys.push(key.clone());
                }
                None if cell.is_empty() && unused.is_empty() => {}
                None => return None,
            }
        }
        unused.is_empty().then_some(header)
    }
}

fn names_in(line: &Line) -> Vec<Vec<u8>> {
    let names = line.cells.iter().map(bare_name);
    names.map(<[u8]>::to_vec).collect()
}

/// After a joined file's byte order mark, or after a space, quotes have been read as part of the cell.
fn bare_name(cell: &[u8]) -> &[u8] {
    let name = cell.strip_prefix(BOM).unwrap_or(cell).trim_ascii();
    match name {
        [b'"', inside @ .., b'"'] if name.len() < cell.len() => inside,
        _ => name,
    }
}

/// The delimiter in Excel's `sep=;`.
fn declared_delimiter(line: &[u8]) -> Option<u8> {
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    let (word, rest) = line.split_at_checked(4)?;
    let (delimiter, rest) = rest.split_first()?;
    let is_padding = |byte: &u8| byte == delimiter || b"\"\r\n".contains(byte);
    let is_declaration = word.eq_ignore_ascii_case(b"sep=") && rest.iter().all(is_padding);
    (is_declaration && Delimiter::may_be(*delimiter)).then_some(*delimiter)
}

/// The offset of each line, and its number as an editor shows it.
fn line_starts(bytes: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    std::iter::successors(Some((0, 1)), |&(start, number)| {
        let line = first_line(&bytes[start..]);
        let returns = line.iter().rev().take_while(|byte| **byte == b'\r');
        let next = start + line.len();
        (next < bytes.len()).then(|| (next, number + returns.count().max(1) as u64))
    })
}

/// One for each possible delimiter, or none if no line that could be the header has arrived.
fn read_samples(
    table: &[u8],
    state: InputState,
    given: Option<u8>,
    is_placed: bool,
) -> Vec<Sample> {
    let delimiters = given.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let is_filler = |byte: &u8| b" \"\r\n".contains(byte) || delimiters.contains(byte);
    let is_filled = |line: &Line| !table[line.range.clone()].iter().all(is_filler);
    let mut samples = Vec::new();
    for &delimiter in delimiters {
        let read = |dialect| {
            let mut sample = Sample::read(table, state, dialect, SAMPLE_LINES);
            let empty_rows = sample.lines.iter().take_while(|it| !is_filled(it)).count();
            sample.lines.drain(..empty_rows);
            match is_placed {
                true => sample.lines.truncate(2),
                false => sample.drop_comments(),
            }
            sample
        };
        let mut sample = read(Dialect {
            delimiter,
            is_spaced: false,
        });
        // Spaces after the delimiters change what quotes mean, and only the header shows whether there are any.
        if let Some(header) = sample.lines.get(sample.header_index()) {
            let dialect = Dialect::of_header(first_line(&table[header.range.clone()]), delimiter);
            if dialect.is_spaced {
                sample = read(dialect);
            }
        }
        if !sample.lines.is_empty() {
            samples.push(sample);
        }
    }
    // With one of the delimiters, the first line may end inside quotes that are yet to be closed.
    let is_undecided = state == InputState::Open && samples.len() < delimiters.len();
    if is_undecided && !samples.iter().any(Sample::splits_first_line) {
        samples.clear();
    }
    samples
}

/// Whether the first row has yet to arrive.
fn needs_more(samples: &[Sample], is_placed: bool) -> bool {
    if let Some(sample) = samples
        .iter()
        .filter(|it| it.first_pair().is_some())
        .min_by_key(|it| pair_start(it))
    {
        return !is_placed && sample.header_index() + 1 == sample.lines.len();
    }
    samples.iter().any(|sample| match &sample.lines[..] {
        [_] => sample.splits_first_line() || !samples.iter().any(Sample::splits_first_line),
        // The last line may be a header below titles.
        [first, .., last] if !is_placed && sample.lines.len() < SAMPLE_LINES => {
            samples.iter().all(|it| it.lines[0].filled() == 1) && first.filled() < last.filled()
        }
        _ => false,
    })
}

fn pair_start(sample: &Sample) -> Option<usize> {
    sample.first_pair().map(|pair| pair[0].range.start)
}

/// The delimiter is the one with which a table begins soonest.
fn choose<'a>(samples: &'a [Sample], given_names: Option<&[String]>) -> Result<&'a Sample> {
    let soonest = samples.iter().filter_map(pair_start).min();
    let is_possible = |sample: &&Sample| match (given_names, soonest) {
        (Some(names), _) => names.len() > 1 && check_count(names, &sample.lines[0]).is_ok(),
        (None, Some(_)) => pair_start(sample) == soonest,
        (None, None) => sample.splits_first_line(),
    };
    let possible: Vec<_> = samples.iter().filter(is_possible).collect();
    match possible[..] {
        [sample] => Ok(sample),
        // A delimiter that splits the last line shows best why the table cannot be read.
        [] => {
            let splits =
                |it: &&Sample| it.lines.len() <= 2 && it.lines[it.lines.len() - 1].filled() > 1;
            Ok(samples.iter().find(splits).unwrap_or(&samples[0]))
        }
        _ => {
            let names: Vec<_> = possible.iter().map(|it| name_of(it.delimiter)).collect();
            let message = format!("the delimiter could be {}", names.join(" or "));
            Err(Error::failed(message).hint("say which with --delimiter"))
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

/// For a header that is only a guess, which is the first of `lines`.
fn check_nothing_is_lost(table: &[u8], lines: &[Line], number: u64) -> Result<()> {
    let header = &lines[0];
    if has_text(&table[..header.range.start]) {
        let why = format!("line {number} looks like the header, and has text above it");
        return Err(would_be_lost(&why));
    }
    if lines.iter().all(|line| has_cells_of(line, header)) {
        let why = format!("line {number} may be a row, or a header with no rows");
        return Err(would_be_lost(&why));
    }
    Ok(())
}

fn has_text(bytes: &[u8]) -> bool {
    let is_filler = |byte: &u8| b" \"\r\n".contains(byte) || DELIMITERS.contains(byte);
    !bytes.iter().all(is_filler)
}

fn would_be_lost(why: &str) -> Error {
    Error::failed(why.to_owned()).hint(
        "set header_line to the line with the column names, or column_names if no line has them",
    )
}

fn check_text(header: &[u8]) -> Result<()> {
    if header.contains(&0) || std::str::from_utf8(header).is_err() {
        return Err(Error::failed("the header is not UTF-8 text").hint(ENCODING_HINT));
    }
    Ok(())
}

/// A few rows that are not UTF-8 are only bad rows.
fn check_rows_are_text(table: &[u8]) -> Result<()> {
    let lines = || {
        table
            .split_inclusive(|byte| *byte == b'\n')
            .take(SAMPLE_LINES)
    };
    let bad_lines = lines().filter(|line| std::str::from_utf8(line).is_err());
    if 2 * bad_lines.count() > lines().count() {
        return Err(Error::failed("most of its first rows are not UTF-8 text").hint(ENCODING_HINT));
    }
    Ok(())
}

fn check_cells(line: &Line) -> Result<()> {
    if line.quoting != Quoting::Sound {
        return Err(Error::failed("it has a quote out of place")
            .hint("check --delimiter, or use --header-line N if this line is a title"));
    }
    if line.cells.len() > MAX_COLUMNS {
        let message = format!("the header has more than {MAX_COLUMNS} columns");
        return Err(Error::failed(message));
    }
    Ok(())
}

fn check_count(names: &[String], line: &Line) -> Result<()> {
    let (count, width) = (names.len(), line.cells.len());
    if line.quoting == Quoting::Sound && width >= count && line.is_blank_from(count) {
        return Ok(());
    }
    let message = format!("its width is {width}, and that of --column-names is {count}");
    Err(Error::failed(message).hint("give a name for each column, and check --delimiter"))
}

fn refusal(doubt: &Doubt<'_>, line: u64, rival_line: Option<u64>) -> Error {
    let hint = match rival_line {
        Some(rival) => format!(
            "give --header-line {rival} if that line has the column names, \
             or --header-line {line} if this one has"
        ),
        None => format!(
            "give --header-line {line} if it has the column names after all, \
             or --column-names a,b,c if no line has"
        ),
    };
    Error::failed(format!("line {line} may not be the header: {}", doubt.why)).hint(hint)
}

fn keys_of(names: &[Vec<u8>]) -> Result<Vec<Option<String>>> {
    let mut seen = HashSet::new();
    let mut keys = Vec::new();
    for name in names {
        let name = String::from_utf8_lossy(name).trim().to_owned();
        if name.is_empty() {
            keys.push(None);
            continue;
        }
        let quoted = serde_json::Value::from(name).to_string();
        if !seen.insert(quoted.clone()) {
            let message = format!("the column name {quoted} is repeated");
            return Err(Error::failed(message).hint(
                "give --header-line N with the header's line, and --column-names a,b,c to rename its columns",
            ));
        }
        keys.push(Some(quoted + ":"));
    }
    Ok(keys)
}
