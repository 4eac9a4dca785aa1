//! `spool dlq edit`

mod advice;
mod differences;
mod draft;
mod watcher;

use std::cell::Cell;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;

use self::draft::{Draft, Saved};
use self::watcher::{EditWatcher, warn_of_loss};
use super::Context;
use super::changing::{self, ChangeArgs, ShowsProgress, Wording};
use super::console::Console;
use super::table::counted;
use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::event::{Id, Lane};
use crate::queue::{Change, Changed, Edits, IdSet, Selection, Spool};
use crate::source::edit::{
    EditProgram, EditedRecords, KeepingDigits, NOT_AN_ID, RecordInput, check_payload, not_edited,
};

#[derive(clap::Args)]
#[command(mut_arg("dry_run", |arg| arg.help("Show the differences, and change nothing")))]
#[command(mut_arg("ids", |arg| arg.help(
    "The letter to open in the editor, or - to read changed records from stdin; with --jq, any ids"
)))]
pub struct Args {
    /// Run this on the record of each selected letter, and store the payload and labels that result
    #[arg(long, value_name = "PROGRAM", value_parser = NonEmptyStringValueParser::new())]
    jq: Option<String>,
    /// First write the old records to this new file, from which `dlq edit -` undoes the edit
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
    #[command(flatten)]
    change: ChangeArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    if let Some(path) = &args.archive {
        context.refuse_own_file("--archive", path)?;
        check_archive(path)?;
    }
    let mut watcher = if args.change.dry_run {
        EditWatcher::for_dry_run(&context.console)
    } else {
        EditWatcher::for_edit(&context.console, args.archive.as_deref())
    };
    let Some(code) = &args.jq else {
        return run_without_program(args, watcher, context);
    };
    let program = EditProgram::compile(code)?;
    let change = Change::Edit(&program);
    let edited = changing::run_watched(&change, &mut watcher, &args.change, context)?;
    advice::show(&args.change, args.archive.as_deref(), edited, context);
    Ok(())
}

/// An undo or a replay takes every record in an archive, so each edit needs its own.
fn check_archive(path: &Path) -> Result<()> {
    if path
        .metadata()
        .is_ok_and(|file| file.is_file() && file.len() > 0)
    {
        let message = format!(
            "--archive: {} is not empty, and an undo from it would take back more than this edit",
            path.display()
        );
        let hint = "name a new file; if this edit was cut short, first undo it with `spool dlq edit - < FILE`";
        return Err(Error::usage(message).hint(hint));
    }
    Ok(())
}

fn run_without_program(args: &Args, watcher: EditWatcher<'_>, context: &Context) -> Result<()> {
    let console = &context.console;
    let selection = &args.change.selection;
    let id = match &selection.ids[..] {
        [id] if !selection.has_conditions() && selection.limit.is_none() => id,
        _ => {
            let hint = "give one id to use an editor, or - to read changed records from stdin, \
                        or a selection and --jq PROGRAM";
            return Err(Error::usage("say how to edit").hint(hint));
        }
    };
    let (spool, names) = context.queues_for_ids(args.change.all_queues)?;
    let mut edit = Edit {
        args: &args.change,
        console,
        spool,
        names,
        watcher,
        changed: Changed::default(),
        has_missed: false,
        restored: Cell::new(0),
    };
    let mut outcome = if id == "-" {
        edit.apply_stdin()
    } else {
        edit.open_in_editor(id)
    };
    // Exit code 2 promises that nothing has changed.
    if let Err(error) = &mut outcome
        && error.kind == Kind::Usage
        && edit.changed.events > 0
    {
        error.kind = Kind::Failed;
    }
    if id == "-" && edit.has_missed {
        let queues = advice::same_queues(&args.change, context);
        console.hint(&format!(
            "a letter that was replayed is no longer dead. Give the same records to \
             `spool hold{queues} -` if it still waits, and edit again; or to `spool dlq import -` if it has gone",
        ));
    }
    if edit.restored.get() > 0 {
        let letters = counted(edit.restored.get(), "letter");
        console.hint(&format!(
            "long numbers came back rounded in {letters}, and keep their digits; --jq can round one on purpose"
        ));
    }
    Wording::EDIT.report(console, &edit.changed, args.change.dry_run, outcome)
}

struct Edit<'a> {
    args: &'a ChangeArgs,
    console: &'a Console,
    spool: Spool,
    names: Vec<QueueName>,
    watcher: EditWatcher<'a>,
    changed: Changed,
    /// Whether any id was not that of a dead letter.
    has_missed: bool,
    /// How many letters were given a number that was only the rounding of their own.
    restored: Cell<u64>,
}

impl Edit<'_> {
    fn apply_stdin(&mut self) -> Result<()> {
        let console = self.console;
        let warn = |message: &str| warn_of_loss(console, message);
        let mut input = RecordInput::new("stdin", &console.stdin, &self.spool.config);
        loop {
            let (records, ids) = EditedRecords::read(&mut input, &warn)?;
            if !records.is_empty() {
                self.store(ids, &records)?;
            }
            if records.is_last() {
                return Ok(());
            }
        }
    }

    fn open_in_editor(&mut self, id: &str) -> Result<()> {
        let Ok(id) = id.parse::<Id>() else {
            warn_of_loss(self.console, &not_edited(id, NOT_AN_ID));
            return Ok(());
        };
        let mut found = self.spool.find_letters(&self.names, id)?;
        self.names = found
            .iter()
            .map(|(queue, _)| queue.name().clone())
            .collect();
        if found.len() > 1 {
            let names: Vec<&str> = self.names.iter().map(QueueName::as_str).collect();
            let message = format!("{id} is dead in several queues: {}", names.join(", "));
            return Err(Error::usage(message).hint("choose one with -q NAME"));
        }
        let Some((queue, letter)) = found.pop() else {
            self.warn_not_found(id, None);
            return Ok(());
        };
        let draft = Draft::of(&letter)?;
        loop {
            let Some(text) = draft.edit()? else {
                self.changed.unchanged += 1;
                return Ok(());
            };
            let outcome = match check_payload(draft.format, &text, &queue) {
                Ok(payload) => {
                    let saved = Saved {
                        opened: &letter,
                        payload,
                    };
                    self.store(IdSet::new(vec![letter.meta.id]), &saved)
                }
                Err(why) if self.asks_to_edit_again(&why) => continue,
                Err(why) => Err(Error::failed(format!(
                    "the letter is unchanged, because {why}"
                ))),
            };
            return outcome.map_err(|error| draft.keep_after(error));
        }
    }

    fn asks_to_edit_again(&self, why: &str) -> bool {
        let may_ask = !self.args.yes && self.console.stdin.is_terminal();
        may_ask && self.console.confirm(&format!("{why}. Edit it again?"))
    }

    fn store(&mut self, ids: IdSet, edits: &dyn Edits) -> Result<()> {
        let total_bytes = self.spool.bytes_in(&self.names, &[Lane::Dead])?;
        let progress = self.console.byte_progress("edit", total_bytes);
        self.watcher.set_progress(progress);
        let restored = &self.restored;
        let edits = &KeepingDigits { edits, restored };
        let change = Change::Edit(edits);
        let mut selection = Selection::of_ids(ids);
        for queue in self.spool.queues(&self.names) {
            let (watcher, changed) = (&mut self.watcher, &mut self.changed);
            queue?.change(&change, &mut selection, self.args.dry_run, watcher, changed)?;
        }
        for (id, queue) in selection.ids.iter().flat_map(IdSet::missing) {
            self.warn_not_found(id, queue);
        }
        Ok(())
    }

    fn warn_not_found(&mut self, id: Id, queue: Option<&QueueName>) {
        self.has_missed = true;
        let mut why = "there is no such dead letter".to_owned();
        if let Some(queue) = queue {
            why += &format!(" in {queue}");
        }
        warn_of_loss(self.console, &not_edited(&id.to_string(), &why));
    }
}
