//! The status for a person: a table of the queues, and then the advice for each.

use super::advice;
use super::args::Args;
use crate::cli::Context;
use crate::cli::table::{Cell, Fit, Screen, TextTable, Tone, age, counted, number};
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
    text + &dead_letters(statuses, screen, context)
}

/// One summary covers the letters of every queue, so it is suggested once.
fn dead_letters(statuses: &[Status], screen: Screen, context: &Context) -> String {
    let with_letters: Vec<&Status> = statuses.iter().filter(|it| it.dead > 0).collect();
    let (subject, command) = match with_letters[..] {
        [] => return String::new(),
        [only] => (
            format!("{} has", only.queue),
            context.command_for(&only.queue, "dlq summary"),
        ),
        _ => (
            format!("{} queues have", with_letters.len()),
            context.command("dlq summary"),
        ),
    };
    let letters = counted(statuses.iter().map(|it| it.dead).sum(), "dead letter");
    let words = screen.wrap("", &format!("{subject} {letters}. To see why:"));
    format!("\n{words}{}", screen.command_line(&command))
}

fn row(status: &Status, args: &Args) -> Vec<Cell> {
    let is_open = status.mode == Mode::Open;
    let count = |count: u64| Cell::from(number(count)).unused_if(count == 0);
    let oldest = status.oldest_pending_at.map_or("-".to_owned(), age);
    let is_overdue =
        args.overdue_age(status).is_some() || args.overdue_collecting(status).is_some();
    vec![
        status.queue.as_str().into(),
        state(status, is_overdue),
        Cell::new(status.mode.name(), warning_if(!is_open)).unused_if(is_open),
        number(status.pending).into(),
        count(status.retry),
        Cell::new(number(status.dead), warning_if(status.dead > 0)),
        count(status.deferred),
        bytesize::ByteSize(status.bytes).to_string().into(),
        Cell::new(oldest, warning_if(is_overdue)).unused_if(status.oldest_pending_at.is_none()),
    ]
}

/// The gravest thing that is wrong, in plain words. Only a queue with nothing wrong but dead letters is `ready`.
fn state(status: &Status, is_overdue: bool) -> Cell {
    let bad = |words: &str| Cell::new(words, Tone::Bad);
    let warning = |words: &str| Cell::new(words, Tone::Warning);
    let cannot_collect =
        status.failing_inputs().next().is_some() || !status.tail_troubles.is_empty();
    match status.state {
        Health::Paused | Health::Blocked | Health::Misconfigured => bad(status.state.name()),
        _ if status.stranded => bad("no output"),
        Health::Storing => warning("cannot deliver"),
        _ if status.blocked_keys > 0 => {
            bad(&format!("{} blocked", counted(status.blocked_keys, "key")))
        }
        _ if status.is_damaged() => bad("damaged"),
        _ if status.reload_fault.is_some() => bad("old settings"),
        _ if cannot_collect => warning("cannot collect"),
        _ if is_overdue => warning("overdue"),
        _ if status.failover.is_some() => warning("failed over"),
        Health::Ready => Cell::new(status.state.name(), Tone::Good),
    }
}

fn warning_if(is_wrong: bool) -> Tone {
    if is_wrong { Tone::Warning } else { Tone::Plain }
}
