//! Text for terminals: columns that fit, and numbers, sizes and ages as people read them.

use std::time::Duration;

use console::{Alignment, Style, measure_text_width, pad_str, truncate_str};

use super::console::Console;
use crate::event::{Time, escape};

const GAP: &str = "  ";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Heading,
    Good,
    Wary,
    Bad,
}

#[derive(Clone)]
pub struct Cell(String, Tone);

impl Cell {
    pub fn new(text: impl AsRef<str>, tone: Tone) -> Self {
        Self(escape(text.as_ref()), tone)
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
            Tone::Wary => Style::new().yellow(),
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
}

/// Column widths are fixed from the first rows, so that a table of any length can be streamed.
pub struct Table {
    screen: Screen,
    columns: Vec<(&'static str, Fit, usize)>,
}

impl Table {
    pub fn fitting(screen: Screen, columns: &[(&'static str, Fit)], rows: &[Vec<Cell>]) -> Self {
        let widest = |n: usize, title: &str| {
            rows.iter()
                .map(|row| measure_text_width(&row[n].0))
                .fold(title.len(), usize::max)
        };
        let mut columns: Vec<(&str, Fit, usize)> = columns
            .iter()
            .enumerate()
            .map(|(n, (title, fit))| (*title, *fit, widest(n, title)))
            .collect();
        let rigid: usize = columns
            .iter()
            .map(|(_, fit, width)| if *fit == Fit::Elastic { 0 } else { *width })
            .sum();
        let mut room = screen
            .width
            .saturating_sub(rigid + GAP.len() * (columns.len() - 1));
        let mut elastic: Vec<&mut (&str, Fit, usize)> = columns
            .iter_mut()
            .filter(|column| column.1 == Fit::Elastic)
            .collect();
        // Narrowest first, so that what one does not need goes to the others.
        elastic.sort_by_key(|column| column.2);
        for (column, sharers) in elastic
            .iter_mut()
            .rev()
            .zip(1..)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            column.2 = column.2.min(room / sharers).max(4);
            room = room.saturating_sub(column.2);
        }
        Self { screen, columns }
    }

    pub fn heading(&self) -> String {
        self.row(
            &self
                .columns
                .iter()
                .map(|(title, ..)| Cell::new(title, Tone::Heading))
                .collect::<Vec<Cell>>(),
        )
    }

    pub fn row(&self, cells: &[Cell]) -> String {
        let mut line = String::new();
        for (n, (Cell(text, tone), (_, fit, width))) in cells.iter().zip(&self.columns).enumerate()
        {
            let text = if *fit == Fit::Elastic {
                truncate_str(text, *width, "…")
            } else {
                text.into()
            };
            let alignment = if *fit == Fit::Right {
                Alignment::Right
            } else {
                Alignment::Left
            };
            line += if n == 0 { "" } else { GAP };
            line += &pad_str(&self.screen.paint(&text, *tone), *width, alignment, None);
        }
        truncate_str(line.trim_end(), self.screen.width, "…").into_owned() + "\n"
    }

    pub fn whole(screen: Screen, columns: &[(&'static str, Fit)], rows: &[Vec<Cell>]) -> String {
        let table = Self::fitting(screen, columns, rows);
        rows.iter()
            .fold(table.heading(), |text, row| text + &table.row(row))
    }
}

pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Like "1 event" or "40,000 events".
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        number(count),
        if count == 1 { "" } else { "s" }
    )
}

/// In the largest unit that there are two of, which is also how `--older-than` takes it.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| seconds >= 2 * size)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

pub fn age(time: Time) -> String {
    span(Time::now().since(time))
}
