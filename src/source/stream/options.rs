//! How input is read, and where to begin.

use encoding_rs::Encoding;

use super::csv::CsvOptions;
use super::format::is_table_name;
use crate::event::{Format, Labels, Schedule};
use crate::expr::LazyRegex;

#[derive(Clone, Default)]
pub struct ReadOptions {
    pub format: Format,
    /// Whether no format was given, so that a file's name may say CSV, and a file of plain text is refused.
    pub is_format_assumed: bool,
    pub splits_arrays: bool,
    /// Set if the input is a table, whose rows become JSON.
    pub csv: Option<CsvOptions>,
    /// Matches the lines that begin an event, if others continue it.
    pub multiline: Option<LazyRegex>,
    /// That of text with no byte order mark.
    pub encoding: Option<&'static Encoding>,
    pub labels: Labels,
    /// The label that is given the path of each event's file.
    pub file_label: Option<String>,
    /// Whether each event gets a `part`, because the input is one delivery that a dedup key may stand for, here or further on.
    pub numbers_parts: bool,
    pub periodic: bool,
    pub schedule: Option<Schedule>,
    pub max_event_bytes: usize,
    /// Where an earlier run stopped.
    pub skip: InputPosition,
}

impl ReadOptions {
    /// Lets the name of the input say whether it is a table, if no format was given.
    pub fn choose_format(&mut self, name: &str) {
        if self.is_format_assumed {
            self.csv = is_table_name(name).then(CsvOptions::default);
        }
    }
}

/// How much of the input has been dealt with: whole lines, and then some events of the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputPosition {
    pub lines: u64,
    pub events: u64,
}
