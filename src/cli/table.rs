//! Text for terminals: columns that fit, and numbers, sizes and ages as people read them.

use std::time::Duration;

use console::{Alignment, Style, measure_text_width, pad_str, truncate_str};

use super::console::Console;
use crate::event::{Reason, Time, clip, escape, html};
use crate::queue::{Age, without_status};

const GAP: &str = "  ";
/// The columns of a streamed table are sized from this many rows.
const SAMPLE_ROWS: usize = 1000;
const MIN_ELASTIC_WIDTH: usize = 4;
/// A narrower screen leaves out the columns that matter least.
pub const WIDE_SCREEN: usize = 120;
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
    is_used: bool,
}

impl Cell {
    pub fn new(text: impl AsRef<str>, tone: Tone) -> Self {
        let text = escape(text.as_ref());
        Self {
            text,
            tone,
            is_used: true,
        }
    }

    /// Marks it as saying nothing, if so. A table leaves out a column that has only such cells.
    pub fn unused_if(self, is_unused: bool) -> Self {
        Self {
            is_used: !is_unused,
            ..self
        }
    }

    /// Most letters are rejected, and then a narrow screen makes do with the code, which says more.
    pub fn reason(reason: Reason, code: Option<&str>, screen: Screen) -> Self {
        let is_implied = reason == Reason::Rejected && code.is_some();
        Self::new(reason.name(), Tone::Warning).unused_if(is_implied && screen.width < WIDE_SCREEN)
    }

    /// The text, or an unused dash.
    pub fn optional(text: Option<impl AsRef<str>>) -> Self {
        text.map_or_else(|| Self::from("-").unused_if(true), Self::from)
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

    pub fn plain(width: usize) -> Self {
        Self {
            width,
            has_colour: false,
        }
    }

    /// How many rows of the screen `text` takes, with its long lines folded.
    pub fn rows_of(self, text: &str) -> usize {
        let rows = |line| measure_text_width(line).div_ceil(self.width.max(1)).max(1);
        text.lines().map(rows).sum()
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
    /// Which cell of a row it shows.
    index: usize,
    title: String,
    fit: Fit,
    width: usize,
}

/// Column widths are fixed from the first rows, so that a table of any length can be streamed.
pub struct TextTable {
    screen: Screen,
    columns: Vec<Column>,
}

impl TextTable {
    /// A table whose columns fit `rows`, as far as the screen allows. It has only those that some row uses.
    pub fn fitting(screen: Screen, titles: &[(&str, Fit)], rows: &[Vec<Cell>]) -> Self {
        let mut columns = Vec::new();
        for (index, &(title, fit)) in titles.iter().enumerate() {
            if !rows.is_empty() && !rows.iter().any(|row| row[index].is_used) {
                continue;
            }
            let title = escape(title);
            let widths = rows.iter().map(|row| measure_text_width(&row[index].text));
            let width = widths.fold(measure_text_width(&title), usize::max);
            columns.push(Column {
                index,
                title,
                fit,
                width,
            });
        }
        let gaps = GAP.len() * columns.len().saturating_sub(1);
        let mut room = screen.width.saturating_sub(gaps);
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
            column.width = column.width.min(share.max(MIN_ELASTIC_WIDTH));
            room = room.saturating_sub(column.width);
        }
        Self { screen, columns }
    }

    /// Whether no cell of `rows` is cut short.
    pub fn fits(&self, rows: &[Vec<Cell>]) -> bool {
        let fits = |column: &Column| {
            let mut cells = rows.iter().map(|row| &row[column.index]);
            cells.all(|cell| measure_text_width(&cell.text) <= column.width)
        };
        self.columns.iter().all(fits)
    }

    /// Whether it has a column for every cell that `row` uses.
    pub fn has_columns_for(&self, row: &[Cell]) -> bool {
        let shown = self.columns.iter().filter(|it| row[it.index].is_used);
        shown.count() == row.iter().filter(|cell| cell.is_used).count()
    }

    pub fn heading(&self) -> String {
        self.line(|column| Cell::new(&column.title, Tone::Heading))
    }

    pub fn row(&self, cells: &[Cell]) -> String {
        self.line(|column| cells[column.index].clone())
    }

    fn line(&self, cell_in: impl Fn(&Column) -> Cell) -> String {
        let mut line = String::new();
        for column in &self.columns {
            let cell = cell_in(column);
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
    pub fn whole(screen: Screen, titles: &[(&str, Fit)], rows: &[Vec<Cell>]) -> String {
        let table = Self::fitting(screen, titles, rows);
        let mut text = table.heading();
        for row in rows {
            text += &table.row(row);
        }
        text
    }
}

/// A table of any length, written as its rows come.
pub struct StreamedTable {
    screen: Screen,
    titles: Vec<(String, Fit)>,
    /// `None` until the columns have been sized.
    table: Option<TextTable>,
    undrawn: Vec<Vec<Cell>>,
}

impl StreamedTable {
    pub fn new(screen: Screen, titles: impl IntoIterator<Item = (impl Into<String>, Fit)>) -> Self {
        let titles = titles.into_iter().map(|(title, fit)| (title.into(), fit));
        Self {
            screen,
            titles: titles.collect(),
            table: None,
            undrawn: Vec::new(),
        }
    }

    /// Adds a row. The first rows are held back until there are enough to size the columns. A later one that uses a
    /// column which they did not begins the table again, under a new heading.
    pub fn add(&mut self, row: Vec<Cell>, out: &mut Vec<u8>) {
        self.table.take_if(|table| !table.has_columns_for(&row));
        self.undrawn.push(row);
        if self.table.is_some() || self.undrawn.len() == SAMPLE_ROWS {
            self.draw(out);
        }
    }

    /// Writes the rows that are held back, after the heading if they are the first.
    pub fn draw(&mut self, out: &mut Vec<u8>) {
        if self.undrawn.is_empty() {
            return;
        }
        let table = self.table.get_or_insert_with(|| {
            let titles: Vec<_> = self
                .titles
                .iter()
                .map(|(title, fit)| (&**title, *fit))
                .collect();
            let table = TextTable::fitting(self.screen, &titles, &self.undrawn);
            out.extend_from_slice(table.heading().as_bytes());
            table
        });
        for row in self.undrawn.drain(..) {
            out.extend_from_slice(table.row(&row).as_bytes());
        }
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
