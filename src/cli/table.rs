//! Text for terminals: columns that fit, and numbers, sizes and ages as people read them.

use std::time::Duration;

use console::{Alignment, Style, measure_text_width, pad_str, truncate_str};

use super::console::Console;
use crate::event::{Time, clip, escape, html};
use crate::queue::{Age, without_status};

const GAP: &str = "  ";
const MIN_ELASTIC_WIDTH: usize = 4;
/// No terminal is wide enough for more of one cell.
pub const MAX_CELL_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Heading,
    Good,
    Warning,
    Bad,
}

#[derive(Clone)]
pub struct Cell {
    /// Escaped, so that a terminal obeys nothing in it.
    text: String,
    tone: Tone,
}

impl Cell {
    pub fn new(text: impl AsRef<str>, tone: Tone) -> Self {
        let text = escape(text.as_ref());
        Self { text, tone }
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::new(text, Tone::Plain)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Left,
    Right,
    /// Shares what room is left, and is cut short to fit it.
    Elastic,
}

/// How text should look on stdout.
#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    has_colour: bool,
}

impl Screen {
    pub fn of(console: &Console) -> Self {
        Self {
            width: console.width(),
            has_colour: console.has_colour(),
        }
    }

    pub fn paint(self, text: &str, tone: Tone) -> String {
        let style = match tone {
            Tone::Plain => Style::new(),
            Tone::Heading => Style::new().bold(),
            Tone::Good => Style::new().green(),
            Tone::Warning => Style::new().yellow(),
            Tone::Bad => Style::new().red(),
        };
        style
            .force_styling(self.has_colour)
            .apply_to(text)
            .to_string()
    }

    /// `text` broken between words, after `lead` on the first line and as many spaces on the rest.
    pub fn wrap(self, lead: &str, text: &str) -> String {
        let indent = measure_text_width(lead);
        let mut wrapped = lead.to_owned();
        let mut column = indent;
        for word in escape(text).split(' ') {
            let width = measure_text_width(word);
            if column > indent && column + 1 + width > self.width {
                wrapped += &format!("\n{:indent$}", "");
                column = indent;
            } else if column > indent {
                wrapped.push(' ');
                column += 1;
            }
            wrapped += word;
            column += width;
        }
        wrapped + "\n"
    }

    /// A command to paste, indented on a line of its own.
    pub fn command_line(self, command: &str) -> String {
        format!("  {}\n", self.paint(&escape(command), Tone::Heading))
    }
}

struct Column {
    title: &'static str,
    fit: Fit,
    width: usize,
}

/// Column widths are fixed from the first rows, so that a table of any length can be streamed.
pub struct TextTable {
    screen: Screen,
    columns: Vec<Column>,
}

impl TextTable {
    /// A table whose columns fit `rows`, as far as the screen allows.
    pub fn fitting(screen: Screen, titles: &[(&'static str, Fit)], rows: &[Vec<Cell>]) -> Self {
        let mut columns = Vec::new();
        for (index, &(title, fit)) in titles.iter().enumerate() {
            let widths = rows.iter().map(|row| measure_text_width(&row[index].text));
            let width = widths.fold(title.len(), usize::max);
            columns.push(Column { title, fit, width });
        }
        let mut room = screen.width.saturating_sub(GAP.len() * (columns.len() - 1));
        let mut elastic = Vec::new();
        for column in &mut columns {
            if column.fit == Fit::Elastic {
                elastic.push(column);
            } else {
                room = room.saturating_sub(column.width);
            }
        }
        // Narrowest first, so that the room which one does not need goes to the others.
        elastic.sort_by_key(|column| column.width);
        let count = elastic.len();
        for (index, column) in elastic.into_iter().enumerate() {
            let share = room / (count - index);
            column.width = column.width.min(share).max(MIN_ELASTIC_WIDTH);
            room = room.saturating_sub(column.width);
        }
        Self { screen, columns }
    }

    /// Whether no cell of `rows` is cut short.
    pub fn fits(&self, rows: &[Vec<Cell>]) -> bool {
        let fits =
            |(cell, column): (&Cell, &Column)| measure_text_width(&cell.text) <= column.width;
        rows.iter()
            .all(|row| row.iter().zip(&self.columns).all(fits))
    }

    pub fn heading(&self) -> String {
        let title = |column: &Column| Cell::new(column.title, Tone::Heading);
        let titles: Vec<Cell> = self.columns.iter().map(title).collect();
        self.row(&titles)
    }

    pub fn row(&self, cells: &[Cell]) -> String {
        let mut line = String::new();
        for (cell, column) in cells.iter().zip(&self.columns) {
            let text = match column.fit {
                Fit::Elastic => truncate_str(&cell.text, column.width, "…"),
                Fit::Left | Fit::Right => cell.text.as_str().into(),
            };
            let alignment = match column.fit {
                Fit::Right => Alignment::Right,
                Fit::Left | Fit::Elastic => Alignment::Left,
            };
            let painted = self.screen.paint(&text, cell.tone);
            line += &pad_str(&painted, column.width, alignment, None);
            line += GAP;
        }
        truncate_str(line.trim_end(), self.screen.width, "…").into_owned() + "\n"
    }

    /// The heading and every row.
    pub fn whole(screen: Screen, titles: &[(&'static str, Fit)], rows: &[Vec<Cell>]) -> String {
        let table = Self::fitting(screen, titles, rows);
        let mut text = table.heading();
        for row in rows {
            text += &table.row(row);
        }
        text
    }
}

pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Like "1 event" or "40,000 events".
pub fn counted(count: u64, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ => format!("{} {noun}s", number(count)),
    }
}

/// A duration in the largest unit that it has two of, written as `--older-than` takes it.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    for (unit_seconds, unit) in [(86_400, 'd'), (3600, 'h'), (60, 'm')] {
        if seconds >= 2 * unit_seconds {
            return format!("{}{unit}", seconds / unit_seconds);
        }
    }
    format!("{seconds}s")
}

/// An age for a table's cell, like "3h", or "3h ahead" if a clock was wrong.
pub fn age(time: Time) -> String {
    match Age::of(time) {
        Age::Past(distance) => span(distance),
        Age::Future(distance) => format!("{} ahead", span(distance)),
    }
}

/// An age for a sentence, like "3h ago".
pub fn ago(time: Time) -> String {
    match Age::of(time) {
        Age::Past(distance) => format!("{} ago", span(distance)),
        Age::Future(distance) => format!("{} ahead of this clock", span(distance)),
    }
}

/// A failure's message on one line, without the status that its code already gives. An HTML page is
/// reduced to its words.
pub fn short_message(message: &str) -> String {
    let text = without_status(message);
    let text = clip(&html::readable(text), MAX_CELL_BYTES);
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ")
}
