//! Which header a table's rows go by. A writer that does not know of a rotation begins the new file with a row.

use std::io::Read;

use super::ledger::Progress;
use crate::error::Result;
use crate::source::stream::csv::{self, CsvOptions, Header};

/// How much of a file's start is looked at. A longer header is not kept for the next generation.
const START_BYTES: u64 = 64 << 10;
const DELIMITERS: &[u8] = b",;\t|";

/// The header to read the rest of the file with, if the reader will not come across it. `text` is the file from its
/// start, and `earlier` is the header of the generation before. Notes in `progress` what the next generation needs.
pub fn settle(
    mut text: impl Read,
    progress: &mut Progress,
    earlier: &[u8],
    options: &CsvOptions,
) -> Result<Option<Header>> {
    let mut start = Vec::new();
    // An error in reading is met again, and reported, when the rows are read.
    let _ = (&mut text).take(START_BYTES).read_to_end(&mut start);
    if progress.is_unread() {
        progress.borrows_header = begins_with_row(&start, earlier, options);
        progress.header = earlier.to_vec();
    }
    if progress.borrows_header {
        return csv::read_header(&progress.header[..], &progress.path, options);
    }
    let own = csv::read_header(start.as_slice().chain(text), &progress.path, options);
    if let Ok(Some(header)) = &own
        && start.contains(&b'\n')
    {
        progress.header = start.get(..header.end).unwrap_or_default().to_vec();
    }
    match progress.restart.offset {
        0 => Ok(None),
        _ => own,
    }
}

/// Whether the file has none of the earlier column names where they would be, and is not narrower than they are.
fn begins_with_row(start: &[u8], earlier: &[u8], options: &CsvOptions) -> bool {
    let is_delimiter = |byte: &u8| DELIMITERS.contains(byte) || options.delimiter == Some(*byte);
    let cells = |line: &[u8]| -> Vec<String> {
        let text = |cell| {
            String::from_utf8_lossy(cell)
                .trim()
                .trim_matches('"')
                .to_lowercase()
        };
        line.split(is_delimiter).map(text).collect()
    };
    let lines = |text: &[u8], count: usize| -> Vec<Vec<String>> {
        let all = text.trim_ascii().split(|byte| *byte == b'\n');
        all.take(count).map(cells).collect()
    };
    let earlier_lines = lines(earlier, usize::MAX);
    let mut names = earlier_lines.last().cloned().unwrap_or_default();
    names.retain(|name| !name.is_empty());
    let own_lines = lines(start, earlier_lines.len());
    let has_name = own_lines.iter().flatten().any(|cell| names.contains(cell));
    !names.is_empty() && !has_name && own_lines[0].len() >= names.len()
}
