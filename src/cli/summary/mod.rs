//! `spool dlq summary`

mod histogram;

use self::histogram::Histogram;
use super::Context;
use super::console::unless_pipe_closed;
use super::selection::{SelectionArgs, noun_for};
use super::table::{Cell, Fit, Screen, Table, Tone, age, number, short_message};
use crate::error::Result;
use crate::event::{Lane, Reason};
use crate::queue::{FaultGroup, FaultGroups};

const LANES: &[Lane] = &[Lane::Dead];
const COLUMNS: [(&str, Fit); 7] = [
    ("QUEUE", Fit::Left),
    ("COUNT", Fit::Right),
    ("REASON", Fit::Left),
    ("CODE", Fit::Left),
    ("FIRST", Fit::Right),
    ("LAST", Fit::Right),
    ("LAST MESSAGE", Fit::Elastic),
];

pub fn run(args: &SelectionArgs, context: &Context) -> Result<()> {
    let console = &context.console;
    let (spool, names) = context.queues_to_read()?;
    let mut groups = FaultGroups::default();
    let mut histogram = Histogram::default();
    let mut progress = console.byte_progress("reading", spool.bytes_in(&names, LANES)?);
    args.each_pass(console, noun_for(LANES), |selection| {
        let has_read = |bytes| progress.add_bytes(bytes);
        spool.select(&names, LANES, selection, has_read, |queue, mut picked| {
            let meta = match picked.meta() {
                Ok(meta) => meta,
                Err(damage) => return Ok(Err(damage)),
            };
            if let Some(fault) = meta.error {
                histogram.add(fault.at);
                groups.add(queue.name().as_str(), meta.id, fault);
            }
            Ok(Ok(()))
        })
    })?;
    console.end_progress();
    let groups = groups.largest_first();
    if !console.shows_tables() {
        let written = groups
            .iter()
            .try_for_each(|group| console.write_json(group));
        return unless_pipe_closed(written);
    }
    if groups.is_empty() {
        return unless_pipe_closed(console.write(b"no dead letters\n"));
    }
    let screen = Screen::of(console);
    // With one queue, its column is left out.
    let first_column = if names.len() > 1 { 0 } else { 1 };
    let cells = |group| row(group)[first_column..].to_vec();
    let rows: Vec<_> = groups.iter().map(cells).collect();
    let mut text = Table::whole(screen, &COLUMNS[first_column..], &rows);
    text += &format!("\n{}", histogram.draw(screen));
    // After a selection, the advice's commands would reach letters that are not shown.
    if !args.is_given_or_limited() {
        text += &format!("\n{}", advice(&groups, screen, context));
    }
    unless_pipe_closed(console.write(text.as_bytes()))
}

fn row(group: &FaultGroup) -> [Cell; COLUMNS.len()] {
    [
        group.queue.as_str().into(),
        number(group.count).into(),
        Cell::new(group.reason.name(), Tone::Warning),
        group.code.as_deref().unwrap_or("-").into(),
        age(group.first_at).into(),
        age(group.last_at).into(),
        short_message(&group.message).into(),
    ]
}

/// The commands that inspect, fix and delete the letters of the first group.
fn advice(groups: &[FaultGroup], screen: Screen, context: &Context) -> String {
    let largest = &groups[0];
    let selection = options_selecting(largest, groups);
    let sample_id = largest.sample_id.short();
    let (words, inspect) = if largest.messages_differ {
        let words = "The first row's messages differ, so it may have several causes. Look at them";
        (words, format!("dlq inspect {selection}"))
    } else {
        let words = "For the first row: look at one";
        (words, format!("dlq inspect {sample_id}"))
    };
    let fix = match largest.reason {
        Reason::Invalid => format!("dlq edit {sample_id}"),
        _ => format!("dlq replay {selection}"),
    };
    let words = format!("{words}, mend the cause and send them again, or delete them:");
    let mut text = screen.wrap("", &words);
    for command in [inspect, fix, format!("dlq purge {selection}")] {
        text += &screen.command_line(&context.command_for(&largest.queue, &command));
    }
    text
}

/// The fewest options that select this group's letters.
fn options_selecting(group: &FaultGroup, groups: &[FaultGroup]) -> String {
    let by_reason = format!("--reason {}", group.reason);
    let Some(code) = &group.code else {
        return by_reason;
    };
    let by_code = format!("--code {}", shlex::try_quote(code).unwrap_or_default());
    let shares_code = |other: &FaultGroup| {
        other.queue == group.queue && other.code == group.code && other.reason != group.reason
    };
    if groups.iter().any(shares_code) {
        format!("{by_reason} {by_code}")
    } else {
        by_code
    }
}
