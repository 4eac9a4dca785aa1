//! Entries of the transaction log as the rows of a table.

use crate::cli::table::{Cell, Fit, short_message};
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
    let (seconds, _) = step.at.split_once('.').unwrap_or((&step.at, ""));
    let (action, message) = match &step.moved_to {
        Some(target) => ("moved", Some(format!("to {target}"))),
        None => {
            let message = step.error.as_ref().map(|it| short_message(&it.message));
            (step.action.as_str(), message)
        }
    };
    vec![
        Cell::from(step.id.short().to_string()).unused_if(is_only_event),
        seconds.replace('T', " ").into(),
        step.queue.as_str().into(),
        action.into(),
        Cell::optional(step.by.as_ref()),
        Cell::optional(message),
    ]
}
