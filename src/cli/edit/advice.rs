//! What to run after an edit with `--jq`, or after its dry run.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;

use super::watcher::MAX_SHOWN;
use crate::cli::Context;
use crate::cli::changing::ChangeArgs;
use crate::cli::table::Screen;
use crate::event::Time;

/// `edited` is how many letters were changed, or would be.
pub fn show(change: &ChangeArgs, archive: Option<&Path>, edited: u64, context: &Context) {
    let console = &context.console;
    if edited == 0 || !console.shows_tables() {
        return;
    }
    let screen = Screen::of(console);
    let mut text = String::new();
    if change.dry_run && console.is_stdout_terminal() && edited > MAX_SHOWN {
        let words = format!("Only the first {MAX_SHOWN} are shown; add `| less` to see them all.");
        text += &screen.wrap("", &words);
    }
    let advice =
        |words: &str, command: &str| screen.wrap("", words) + &screen.command_line(command);
    if change.dry_run && change.selection.reads_stdin() {
        let words = "To make this change, give the same ids again, with --archive FILE in place of --dry-run.";
        text += &screen.wrap("", words);
    } else if change.dry_run {
        let mut command = without_dry_run(&context.arguments);
        if archive.is_none() {
            command += &format!(" --archive {}", new_archive_name());
        }
        text += &advice("To make this change, and keep what will undo it:", &command);
    } else if let Some(path) = archive {
        let path = path.to_string_lossy();
        let on_archive = |verb: &str| {
            let queues = same_queues(change, context);
            context.command(&format!("dlq {verb}{queues} - < {}", quoted(&path)))
        };
        text += &advice("To send them again:", &on_archive("replay"));
        text += &advice(
            "To undo the edit, while they are still dead:",
            &on_archive("edit"),
        );
    }
    // The edit is made, and the exit code reports on that alone.
    let _ = console.write(text.as_bytes());
}

/// The option, after a space, that makes another change reach the queues that this one did.
pub fn same_queues(change: &ChangeArgs, context: &Context) -> String {
    match &context.queue {
        _ if change.all_queues => " --all-queues".to_owned(),
        Some(queue) => format!(" -q {queue}"),
        None => String::new(),
    }
}

/// The command line that was run, less the option.
fn without_dry_run(arguments: &[OsString]) -> String {
    let mut command = "spool".to_owned();
    for argument in arguments.iter().skip(1) {
        let argument = argument.to_string_lossy();
        if !matches!(&*argument, "--dry-run" | "-n" | "-ny" | "-yn") {
            command += &format!(" {}", quoted(&argument));
        }
    }
    command
}

/// Each edit gets an archive of its own, so that each can be undone alone.
fn new_archive_name() -> String {
    let now = Time::now().to_string().replace(['-', ':'], "");
    let (seconds, _) = now.split_once('.').unwrap_or_default();
    format!("undo-{seconds}.jsonl")
}

fn quoted(text: &str) -> Cow<'_, str> {
    shlex::try_quote(text).unwrap_or_default()
}
