//! The groups of a summary as a table.

use super::grouping::Grouping;
use crate::cli::table::{Cell, Fit, Screen, TextTable, Tone, age, counted, number, short_message};
use crate::event::clip;
use crate::queue::FaultGroup;

/// More would push the largest groups off the screen.
const MAX_ROWS: usize = 30;
/// How much of a pattern is shown under its row.
const MAX_PATTERN_BYTES: usize = 600;
const OVERFLOW: &str = "(others)";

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

    fn cell(self, group: &FaultGroup) -> Cell {
        match self {
            Self::Queue => group.queue.as_str().into(),
            Self::Cause => match group.cause {
                Some(cause) => cause.to_string().into(),
                None => OVERFLOW.into(),
            },
            Self::Group => {
                let json = group.group.as_ref().map_or(OVERFLOW, |json| json.get());
                let text = serde_json::from_str::<String>(json);
                text.as_deref().unwrap_or(json).into()
            }
            Self::Count => number(group.count).into(),
            Self::Reason => Cell::new(group.reason.name(), Tone::Warning),
            Self::Code => group.code.as_deref().unwrap_or("-").into(),
            Self::First => age(group.first_at).into(),
            Self::Last => age(group.last_at).into(),
            Self::Message => short_message(&group.message).into(),
            Self::Pattern => pattern(group).into(),
        }
    }
}

fn pattern(group: &FaultGroup) -> String {
    let pattern = group.pattern.as_deref();
    clip(pattern.unwrap_or("(various)"), MAX_PATTERN_BYTES)
}

/// `queues` is how many were looked at. With one, its column is left out.
pub fn table(groups: &[FaultGroup], grouping: &Grouping, queues: usize, screen: Screen) -> String {
    use Column::{Cause, Code, Count, First, Group, Last, Message, Pattern, Queue, Reason};
    let mut columns = match grouping {
        Grouping::Code => vec![Count, Reason, Code, First, Last, Message],
        Grouping::Cause => vec![Cause, Count, Reason, Code, First, Last, Pattern],
        Grouping::Value(_) => vec![Group, Count, First, Last, Message],
    };
    if queues > 1 {
        columns.insert(0, Queue);
    }
    let (shown, hidden) = groups.split_at(groups.len().min(MAX_ROWS));
    let (mut table, mut rows) = lay_out(shown, &columns, screen);
    // Two causes may differ only in their last words, so a pattern is not cut to fit a column.
    let has_patterns_below = matches!(grouping, Grouping::Cause) && !table.fits(&rows);
    if has_patterns_below {
        columns.pop();
        (table, rows) = lay_out(shown, &columns, screen);
    }
    let mut text = table.heading();
    for (group, row) in shown.iter().zip(&rows) {
        text += &table.row(row);
        if has_patterns_below {
            text += &screen.wrap("    ", &pattern(group));
        }
    }
    if !hidden.is_empty() {
        let letters = counted(hidden.iter().map(|group| group.count).sum(), "letter");
        let rows = counted(hidden.len() as u64, "more row");
        text += &screen.wrap(
            "",
            &format!("… and {rows} with {letters}; --json lists all"),
        );
    }
    text
}

fn lay_out(
    groups: &[FaultGroup],
    columns: &[Column],
    screen: Screen,
) -> (TextTable, Vec<Vec<Cell>>) {
    let titles: Vec<_> = columns.iter().map(|column| column.title()).collect();
    let row = |group| columns.iter().map(|column| column.cell(group)).collect();
    let rows: Vec<Vec<Cell>> = groups.iter().map(row).collect();
    (TextTable::fitting(screen, &titles, &rows), rows)
}
