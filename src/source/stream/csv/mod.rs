//! Turning the rows of a table into JSON objects.

mod doubt;
mod header;
mod open_quote;
mod options;
mod rows;
mod sample;

use std::io::Read;
use std::path::Path;

use csv::ByteRecord;
use memchr::{memchr2, memrchr2};

pub use self::header::Header;
use self::header::Scrutiny;
pub use self::open_quote::Wait;
pub use self::options::CsvOptions;
use self::rows::{Quoting, Row, Rows, first_line, is_blank, line_ending_bytes, whole_lines};
use super::parser::InputState;
use super::piece::{Piece, Sink, Split};
use super::text::count_newlines;
use crate::error::{Error, Result};

const FIRST_HEADER_READ_BYTES: usize = 8 << 10;

/// The header of a table some of whose rows have been stored. `None` if `text` is empty.
pub fn read_header(
    mut text: impl Read,
    name: &str,
    options: &CsvOptions,
) -> Result<Option<Header>> {
    let mut bytes = Vec::new();
    loop {
        let mut more = (&mut text).take(bytes.len().max(FIRST_HEADER_READ_BYTES) as u64);
        let state = match more.read_to_end(&mut bytes) {
            Ok(0) => InputState::Ended,
            Ok(_) => InputState::Open,
            Err(cause) => return Err(Error::io("read", Path::new(name), cause)),
        };
        let lines = whole_lines(&bytes, state);
        let header = Header::find(lines, state, options, Scrutiny::Trusted);
        let header = header.map_err(|error| error.context(name))?;
        if header.is_some() || state == InputState::Ended {
            return Ok(header);
        }
    }
}

pub struct CsvTable {
    options: CsvOptions,
    header: Option<Header>,
    /// How many of the unused bytes a stray quote has swallowed once. Each of their lines is then read on its own, so
    /// that the time stays linear however many more such quotes there are.
    suspect_bytes: usize,
    object: Vec<u8>,
    /// Whether a later run may begin in the middle, knowing only the first header.
    is_read_in_parts: bool,
    /// Whether the header is to be found among the lines that have arrived, though a quote in them is still open.
    is_header_due: bool,
    refusal: Option<Error>,
}

impl CsvTable {
    /// `header` is given if the input begins after it.
    pub fn new(options: CsvOptions, header: Option<Header>, is_read_in_parts: bool) -> Self {
        Self {
            options,
            header,
            suspect_bytes: 0,
            object: Vec::new(),
            is_read_in_parts,
            is_header_due: false,
            refusal: None,
        }
    }

    /// Whether the header has been read, and newlines end the rows.
    pub fn can_skip_lines(&self) -> bool {
        self.header.as_ref().is_some_and(|it| !it.has_bare_returns)
    }

    /// Takes note of any header among lines that are skipped.
    pub fn skip(&mut self, lines: &[u8]) {
        let Some(header) = self.header.as_mut().filter(|_| !self.is_read_in_parts) else {
            return;
        };
        let mut rows = Rows::new(lines, header.dialect);
        while rows.next_row().is_some() {
            if let Some(repeated) = header.repeated_in(&rows.cells) {
                *header = repeated;
            }
        }
    }

    /// For a growing file whose `unused` bytes give no row: whether to split them again, because a quote in them is
    /// now taken for a mistake. `lines` are used. It fails if the writer has paused and the quote may yet be closed.
    pub fn gives_up_on_quote(&mut self, unused: &[u8], lines: u64, wait: Wait) -> Result<bool> {
        let unused = whole_lines(unused, InputState::Open);
        if !self.is_read_in_parts || unused.is_empty() {
            return Ok(false);
        }
        let Some(header) = &self.header else {
            let was_due = self.is_header_due;
            self.is_header_due |= open_quote::holds_up_header(unused, wait);
            return Ok(self.is_header_due && !was_due);
        };
        let Some(end) = open_quote::find(unused, header) else {
            return Ok(false);
        };
        if open_quote::is_mistake(&unused[end..], header, wait) {
            self.suspect_bytes = end;
            return Ok(true);
        }
        match wait {
            Wait::Brief | Wait::Overfull => Ok(false),
            Wait::Paused => Err(open_quote::refusal(lines + count_newlines(&unused[..end]))),
        }
    }

    /// As [`super::split::Splitter::split`]. `lines` counts the newlines that are used.
    pub fn split(
        &mut self,
        bytes: &[u8],
        state: InputState,
        lines: &mut u64,
        sink: &mut impl Sink,
    ) -> Split {
        let bytes = whole_lines(bytes, state);
        let mut used = 0;
        if self.header.is_none() {
            let start = match self.is_header_due {
                true => InputState::Ended,
                false => state,
            };
            match Header::find(bytes, start, &self.options, Scrutiny::Full) {
                Ok(Some(header)) => used = self.header.insert(header).end,
                Ok(None) if state == InputState::Ended => used = bytes.len(),
                Ok(None) => return Split::done(0),
                Err(refusal) => return Split::refused(refusal),
            }
            *lines += count_newlines(&bytes[..used]);
        }
        while used < bytes.len() {
            if sink.is_full() {
                return Split::interrupted(used);
            }
            let rest = &bytes[used..];
            let count = match self.suspect_bytes {
                0 => self.take_rows(rest, state, lines, sink),
                _ => self.take_rows(first_line(rest), InputState::Ended, lines, sink),
            };
            if let Some(refusal) = self.refusal.take() {
                return Split {
                    used_bytes: used + count,
                    ..Split::refused(refusal)
                };
            }
            if count == 0 {
                break;
            }
            self.suspect_bytes = self.suspect_bytes.saturating_sub(count);
            used += count;
        }
        Split::done(used)
    }

    /// Goes on until the sink is full or a row has to be cut short. Returns how many bytes it used.
    fn take_rows(
        &mut self,
        bytes: &[u8],
        state: InputState,
        lines: &mut u64,
        sink: &mut impl Sink,
    ) -> usize {
        let header = self.header.as_mut().expect("rows come after the header");
        let mut rows = Rows::new(bytes, header.dialect);
        let mut used = 0;
        while !sink.is_full() {
            let Some(Row { mut range, quoting }) = rows.next_row() else {
                *lines += count_newlines(&bytes[used..]);
                return bytes.len();
            };
            if quoting == Quoting::Unclosed && state == InputState::Open {
                break;
            }
            let raw = &bytes[range.clone()];
            let mut is_cut = false;
            if quoting != Quoting::Sound
                && let Some(first) = memchr2(b'\r', b'\n', raw)
                && let Some(last) = memrchr2(b'\r', b'\n', raw)
            {
                // Only the line with the quote is bad. The last line may begin a sound row of several lines.
                self.suspect_bytes = self.suspect_bytes.max(range.start + last + 1);
                range.end = range.start + first;
                is_cut = true;
            }
            let raw = &bytes[range.clone()];
            let end = range.end + line_ending_bytes(&bytes[range.end..]);
            let has_newline = bytes[..end].ends_with(b"\n");
            let first_line = *lines + count_newlines(&bytes[used..range.start]) + 1;
            // Where carriage returns end the rows, the whole table counts as one line.
            let inner_lines = if header.has_bare_returns {
                0
            } else {
                count_newlines(raw)
            };
            let last_line = first_line + inner_lines;
            let is_sound = quoting == Quoting::Sound;
            if is_sound && let Some(repeated) = header.repeated_in(&rows.cells) {
                if self.is_read_in_parts && repeated.keys != header.keys {
                    self.refusal = Some(reordered(first_line));
                    break;
                }
                *header = repeated;
            } else if !is_sound || !rows.cells.iter().all(is_blank) {
                let problem = write_object(header, &rows.cells, quoting, &mut self.object).err();
                sink.push(Piece {
                    payload: if problem.is_some() { raw } else { &self.object },
                    problem: problem.as_deref(),
                    first_line,
                    last_line,
                    ends_line: has_newline || end == range.end,
                });
            }
            *lines = last_line - u64::from(!has_newline);
            used = end;
            if is_cut {
                break;
            }
        }
        used
    }
}

fn reordered(line: u64) -> Error {
    Error::failed(format!(
        "line {line} is the header again, with its columns in another order"
    ))
    .hint(format!(
        "store the rest with `spool enqueue --header-line {line}`"
    ))
}

/// The error says why the row is invalid.
fn write_object(
    header: &Header,
    cells: &ByteRecord,
    quoting: Quoting,
    object: &mut Vec<u8>,
) -> std::result::Result<(), String> {
    if quoting != Quoting::Sound {
        return Err("a quoted cell is not closed where it ends".to_owned());
    }
    let (width, columns) = (cells.len(), header.keys.len());
    let has_spare_value = cells.iter().skip(columns).any(|cell| !is_blank(cell));
    if (width != columns && width != header.row_width) || has_spare_value {
        return Err(format!(
            "its width is {width}, and the header's is {columns}"
        ));
    }
    object.clear();
    object.push(b'{');
    let mut has_unnamed_value = false;
    for (key, cell) in header.keys.iter().zip(cells) {
        let key = match key {
            Some(key) => key,
            None if is_blank(cell) => continue,
            None if has_unnamed_value => {
                return Err(
                    "it has values in several columns with no name; --column-names names them"
                        .to_owned(),
                );
            }
            None => {
                has_unnamed_value = true;
                "\"\":"
            }
        };
        let text = std::str::from_utf8(cell).map_err(|_| "it is not UTF-8")?;
        if object.len() > 1 {
            object.push(b',');
        }
        object.extend_from_slice(key.as_bytes());
        serde_json::to_writer(&mut *object, text).map_err(|why| why.to_string())?;
    }
    object.push(b'}');
    Ok(())
}
