//! The groups of a summary as CSV, with the names that they have in JSON.

use super::grouping::Grouping;
use crate::cli::sheet::{Sheet, SheetCell};
use crate::queue::FaultGroup;

const LAST_COLUMNS: [&str; 7] = [
    "count",
    "reason",
    "code",
    "first_at",
    "last_at",
    "message",
    "sample_id",
];

pub fn of(groups: &[FaultGroup], grouping: &Grouping, sheet: &Sheet) -> Vec<u8> {
    let first_columns: &[&str] = match grouping {
        Grouping::Code => &["queue"],
        Grouping::Cause => &["queue", "cause", "pattern"],
        Grouping::Value(_) => &["queue", "group"],
    };
    let mut out = Vec::new();
    sheet.header(first_columns.iter().copied().chain(LAST_COLUMNS), &mut out);
    for group in groups {
        let mut cells = vec![SheetCell::text(&group.queue)];
        match grouping {
            Grouping::Code => {}
            Grouping::Cause => {
                cells.push(SheetCell::optional(group.cause));
                cells.push(SheetCell::optional(group.pattern.as_ref()));
            }
            Grouping::Value(_) => cells.push(match &group.group {
                Some(value) => SheetCell::of_json(value.get()),
                None => SheetCell::text(super::view::OVERFLOW),
            }),
        }
        cells.extend([
            SheetCell::count(group.count),
            SheetCell::text(group.reason.name()),
            SheetCell::optional(group.code.as_ref()),
            SheetCell::text(group.first_at.to_string()),
            SheetCell::text(group.last_at.to_string()),
            SheetCell::text(&group.message),
            SheetCell::text(group.sample_id.to_string()),
        ]);
        sheet.row(cells, &mut out);
    }
    out
}
