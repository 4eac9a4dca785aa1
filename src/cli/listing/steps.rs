//! Entries of the transaction log as the rows of a table.

use crate::cli::table::{Cell, Fit, short_message};
use crate::event::Id;
use crate::queue::LoggedStep;

pub const TITLES: [(&str, Fit); 6] = [
    ("ID", Fit::Left),
    ("WHEN (UTC)", Fit::Left),
    ("QUEUE", Fit::Left),
    ("STEP", Fit::Left),
    ("BY", Fit::Elastic),
    ("MESSAGE", Fit::Elastic),
];

/// With `is_only_event`, the id is left out.
pub fn row(step: &LoggedStep, is_only_event: bool) -> Vec<Cell> {
    let id = step.id.parse().map(|id: Id| id.short().to_string());
    let (seconds, _) = step.at.split_once('.').unwrap_or((&step.at, ""));
    vec![
        Cell::from(id.unwrap_or_default()).unused_if(is_only_event),
        seconds.replace('T', " ").into(),
        step.queue.as_str().into(),
        step.action.as_str().into(),
        Cell::optional(step.by.as_ref()),
        Cell::optional(
            step.error
                .as_ref()
                .map(|fault| short_message(&fault.message)),
        ),
    ]
}
