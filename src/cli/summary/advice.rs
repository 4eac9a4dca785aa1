//! The commands that inspect, fix and delete the letters of a summary's first row.

use super::rows::Row;
use crate::cli::Context;
use crate::cli::table::Screen;
use crate::event::Id;
use crate::queue::{CauseName, FaultGroup, Spool};

/// Empty if no options select exactly that row. Each command is one that its letters allow as they are now.
pub fn for_largest(rows: &[Row<'_>], spool: &Spool, screen: Screen, context: &Context) -> String {
    let row = &rows[0];
    let sample = row.latest();
    if sample.overflow || sample.group.is_some() {
        return String::new();
    }
    let advise = |words: &str, commands: &[String]| {
        let lines = commands.iter().map(|command| screen.command_line(command));
        format!("\n{}{}", screen.wrap("", words), lines.collect::<String>())
    };
    let is_in_one_queue = row.parts.len() == 1;
    if sample.cause.is_none() && row.messages_differ() {
        let words = "The first row's messages differ, so it may have several causes. To see them:";
        let command = "dlq summary --by cause";
        if is_in_one_queue {
            return advise(words, &[context.command_for(&sample.queue, command)]);
        }
        return advise(words, &[context.command(command)]);
    }
    let on_letter = |verb: &str, queue: &str, id: Id| {
        context.command_for(queue, &format!("dlq {verb} {}", id.short()))
    };
    let inspect = on_letter("inspect", &sample.queue, sample.sample_id);
    if !row.parts.iter().all(|part| can_be_changed(part, spool)) {
        return advise("To look at a letter of the first row:", &[inspect]);
    }
    let selection = options_selecting(sample, rows);
    let on_all = |verb: &str, more: &str| {
        if is_in_one_queue {
            return context.command_for(&sample.queue, &format!("dlq {verb} {selection}{more}"));
        }
        context.command(&format!("dlq {verb} --all-queues {selection}{more}"))
    };
    let mut parts = row.parts.iter();
    let first_invalid = parts.find_map(|part| Some((&part.queue, part.payloads.first_invalid?)));
    let edit = match first_invalid {
        Some((queue, id)) => on_letter("edit", queue, id),
        None if row.sum(|part| part.payloads.objects) == row.count() => {
            on_all("edit", r#" -n --jq '.payload.KEY = "NEW"'"#)
        }
        None => on_letter("edit", &sample.queue, sample.sample_id),
    };
    let purge = on_all("purge", " --archive purged.jsonl");
    let replay = match row.sum(|part| part.payloads.invalid) {
        0 => on_all("replay", ""),
        invalid if invalid < row.count() => on_all("replay", r#" --where '.format == "json"'"#),
        _ => {
            let words =
                "To look at the letters of the first row, make one valid JSON, or delete them:";
            return advise(words, &[inspect, edit, purge]);
        }
    };
    let words = "To look at the letters of the first row, mend, send again or delete them:";
    advise(words, &[inspect, edit, replay, purge])
}

/// A queue whose settings have a fault can only be looked at.
fn can_be_changed(group: &FaultGroup, spool: &Spool) -> bool {
    let name = group.queue.parse();
    name.is_ok_and(|name| spool.config.settings(&name).check().is_ok())
}

/// The fewest options that select the letters of this group's row, and of no other.
fn options_selecting(group: &FaultGroup, rows: &[Row<'_>]) -> String {
    if let Some(cause) = group.cause {
        return format!("--cause {cause}");
    }
    let mut others = rows[1..].iter().map(Row::latest);
    let by_reason = format!("--reason {}", group.reason);
    let Some(code) = &group.code else {
        if others.any(|other| other.reason == group.reason) {
            // No option asks for the lack of a code, but the row has one message, and so one cause.
            return format!(
                "--cause {}",
                CauseName::of_message(group.reason, None, &group.message)
            );
        }
        return by_reason;
    };
    let by_code = format!("--code {}", shlex::try_quote(code).unwrap_or_default());
    if others.any(|other| other.code == group.code) {
        format!("{by_reason} {by_code}")
    } else {
        by_code
    }
}
