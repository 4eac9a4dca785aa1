//! The groups of a summary as a table.

use console::{measure_text_width, truncate_str};

use super::grouping::Grouping;
use super::rows::Row;
use crate::cli::table::{
    Cell, Fit, Screen, TextTable, WIDE_SCREEN, age, counted, number, short_message,
};
use crate::event::{clip, escape};

/// The names of a row's queues are listed if they take no more than this.
const MAX_QUEUES_BYTES: usize = 24;
const INDENT: &str = "    ";
/// How much of a pattern is shown under its row.
const MAX_PATTERN_BYTES: usize = 600;
pub const OVERFLOW: &str = "(others)";

#[derive(Clone, Copy)]
enum Column {
    Queue,
    Cause,
    Group,
    Count,
    Reason,
    Code,
    First,
    Last,
    Message,
    Pattern,
}

impl Column {
    fn title(self) -> (&'static str, Fit) {
        match self {
            Self::Queue => ("QUEUE", Fit::Left),
            Self::Cause => ("CAUSE", Fit::Left),
            Self::Group => ("GROUP", Fit::Elastic),
            Self::Count => ("COUNT", Fit::Right),
            Self::Reason => ("REASON", Fit::Left),
            Self::Code => ("CODE", Fit::Left),
            Self::First => ("FIRST", Fit::Right),
            Self::Last => ("LAST", Fit::Right),
            Self::Message => ("LAST MESSAGE", Fit::Elastic),
            Self::Pattern => ("MESSAGE", Fit::Elastic),
        }
    }

    fn cell(self, row: &Row<'_>, screen: Screen) -> Cell {
        let group = row.latest();
        match self {
            Self::Queue => queues(row, screen).into(),
            Self::Cause => match group.cause {
                Some(cause) => cause.to_string().into(),
                None => OVERFLOW.into(),
            },
            Self::Group => {
                let json = group.group.as_ref().map_or(OVERFLOW, |json| json.get());
                let text = serde_json::from_str::<String>(json);
                text.as_deref().unwrap_or(json).into()
            }
            Self::Count => number(row.count()).into(),
            Self::Reason => Cell::reason(group.reason, group.code.as_deref(), screen),
            Self::Code => Cell::optional(group.code.as_ref()),
            Self::First => Cell::from(age(row.first_at())).unused_if(screen.width < WIDE_SCREEN),
            Self::Last => age(group.last_at).into(),
            Self::Message => short_message(&group.message).into(),
            Self::Pattern => pattern(row).into(),
        }
    }
}

fn queues(row: &Row<'_>, screen: Screen) -> String {
    let names: Vec<&str> = row.parts.iter().map(|part| part.queue.as_str()).collect();
    let list = names.join(",");
    if names.len() == 1 || (screen.width >= WIDE_SCREEN && list.len() <= MAX_QUEUES_BYTES) {
        return list;
    }
    counted(names.len() as u64, "queue")
}

fn pattern(row: &Row<'_>) -> String {
    let pattern = row.latest().pattern.as_deref();
    clip(pattern.unwrap_or("(various)"), MAX_PATTERN_BYTES)
}

/// A pattern on one line. Two causes may differ only in their last words, so it is the middle that is left out.
fn pattern_line(row: &Row<'_>, screen: Screen) -> String {
    let text = escape(&pattern(row));
    let room = screen.width.saturating_sub(INDENT.len());
    if measure_text_width(&text) <= room {
        return format!("{INDENT}{text}\n");
    }
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    let start = truncate_str(&text, room - room / 3, "…");
    let end = reversed(&truncate_str(&reversed(&text), room / 3, ""));
    format!("{INDENT}{start}{end}\n")
}

/// The table in at most `room` rows of the screen, if that is known, but always with its first row.
///
/// `queues` is how many were looked at. With one, its column is left out.
pub fn table(
    rows: &[Row<'_>],
    grouping: &Grouping,
    queues: usize,
    screen: Screen,
    room: Option<usize>,
) -> String {
    use Column::{Cause, Code, Count, First, Group, Last, Message, Pattern, Queue, Reason};
    let mut columns = match grouping {
        Grouping::Code => vec![Count, Reason, Code, First, Last, Message],
        Grouping::Cause => vec![Cause, Count, Reason, Code, First, Last, Pattern],
        Grouping::Value(_) => vec![Group, Count, First, Last, Message],
    };
    if queues > 1 {
        columns.insert(0, Queue);
    }
    let room = room.unwrap_or(usize::MAX);
    let candidates = &rows[..rows.len().min(room.max(1))];
    let (table, cells) = lay_out(candidates, &columns, screen);
    if !matches!(grouping, Grouping::Cause) || table.fits(&cells) {
        let entries: Vec<String> = cells.iter().map(|row| table.row(row)).collect();
        return within(room, table.heading(), &entries, rows, screen);
    }
    // The patterns do not fit beside their rows, so each goes below: whole if there is room for all of them.
    columns.pop();
    let (table, cells) = lay_out(candidates, &columns, screen);
    let entries = |below: &dyn Fn(&Row<'_>) -> String| -> Vec<String> {
        let entry = |(row, cells): (_, &Vec<Cell>)| table.row(cells) + &below(row);
        candidates.iter().zip(&cells).map(entry).collect()
    };
    let mut chosen = entries(&|row| screen.wrap(INDENT, &pattern(row)));
    if screen.rows_of(&chosen.concat()) >= room {
        chosen = entries(&|row| pattern_line(row, screen));
    }
    within(room, table.heading(), &chosen, rows, screen)
}

/// The heading, as many of `entries` as there is room for, and a count of the rest of `rows`.
fn within(
    room: usize,
    heading: String,
    entries: &[String],
    rows: &[Row<'_>],
    screen: Screen,
) -> String {
    let mut text = heading;
    let mut used = 1;
    let mut shown = 0;
    for entry in entries {
        used += screen.rows_of(entry);
        let has_more = shown + 1 < rows.len();
        if shown > 0 && used + usize::from(has_more) > room {
            break;
        }
        text += entry;
        shown += 1;
    }
    let hidden = &rows[shown..];
    if !hidden.is_empty() {
        let letters = counted(hidden.iter().map(Row::count).sum(), "letter");
        let rows = counted(hidden.len() as u64, "more row");
        let words = format!("… and {rows} with {letters}; add `--table | less` to see all");
        text += &screen.wrap("", &words);
    }
    text
}

fn lay_out(rows: &[Row<'_>], columns: &[Column], screen: Screen) -> (TextTable, Vec<Vec<Cell>>) {
    let titles: Vec<_> = columns.iter().map(|column| column.title()).collect();
    let cells = |row| {
        columns
            .iter()
            .map(|column| column.cell(row, screen))
            .collect()
    };
    let cells: Vec<Vec<Cell>> = rows.iter().map(cells).collect();
    (TextTable::fitting(screen, &titles, &cells), cells)
}
