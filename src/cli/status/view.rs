//! The status for a person: a table of the queues, and then the advice for each.

use super::advice;
use super::args::Args;
use crate::cli::Context;
use crate::cli::table::{Cell, Fit, Screen, TextTable, Tone, age, number};
use crate::event::Mode;
use crate::queue::{Health, Spool, Status};

const COLUMNS: [(&str, Fit); 9] = [
    ("QUEUE", Fit::Elastic),
    ("STATE", Fit::Left),
    ("MODE", Fit::Left),
    ("PENDING", Fit::Right),
    ("RETRY", Fit::Right),
    ("DEAD", Fit::Right),
    ("DEFERRED", Fit::Right),
    ("SIZE", Fit::Right),
    ("OLDEST", Fit::Right),
];

pub fn render(statuses: &[Status], spool: &Spool, args: &Args, context: &Context) -> String {
    if statuses.is_empty() {
        return "no queues yet; `spool enqueue` creates one\n".to_owned();
    }
    let screen = Screen::of(&context.console);
    let rows: Vec<_> = statuses.iter().map(|status| row(status, args)).collect();
    let mut text = TextTable::whole(screen, &COLUMNS, &rows);
    for status in statuses {
        for advice in advice::for_queue(status, spool, args) {
            text.push('\n');
            text += &screen.wrap("", &format!("{} {}", status.queue, advice.words));
            for command in &advice.commands {
                text += &screen.command_line(&context.command_for(&status.queue, command));
            }
        }
    }
    text
}

fn row(status: &Status, args: &Args) -> Vec<Cell> {
    let state_tone = match status.state {
        Health::Ready => Tone::Good,
        Health::Storing => Tone::Warning,
        Health::Paused | Health::Blocked | Health::Misconfigured => Tone::Bad,
    };
    let oldest = status.oldest_pending_at.map_or("-".to_owned(), age);
    vec![
        status.queue.as_str().into(),
        Cell::new(status.state.name(), state_tone),
        Cell::new(status.mode.name(), warning_if(status.mode != Mode::Open)),
        number(status.pending).into(),
        number(status.retry).into(),
        Cell::new(number(status.dead), warning_if(status.dead > 0)),
        number(status.deferred).into(),
        bytesize::ByteSize(status.bytes).to_string().into(),
        Cell::new(oldest, warning_if(args.overdue_age(status).is_some())),
    ]
}

fn warning_if(is_wrong: bool) -> Tone {
    if is_wrong { Tone::Warning } else { Tone::Plain }
}
