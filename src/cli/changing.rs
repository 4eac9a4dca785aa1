//! What the commands that move or delete selected events have in common.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::Path;

use super::console::{Console, Exit, Progress};
use super::selection::{SelectionArgs, noun_for};
use super::table::{counted, number};
use super::{Context, absent_fields};
use crate::config::QueueName;
use crate::error::{Error, Result};
use crate::event::{Id, Record};
use crate::expr::Purpose;
use crate::output::append_lines;
use crate::queue::{Change, Changed, Horizon, Queue, Reporter, Selection, Spool, Stored, Watcher};

#[derive(clap::Args)]
pub struct ChangeArgs {
    /// Count what would be changed, and change nothing
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(long, short = 'y')]
    pub yes: bool,
    /// Act on every queue
    #[arg(long)]
    pub all_queues: bool,
    #[command(flatten)]
    pub selection: SelectionArgs,
}

/// The words in which a change is asked about and reported.
#[derive(Clone, Copy)]
pub struct Wording {
    pub verb: &'static str,
    /// The past participle, which is also the field of the JSON summary.
    pub done: &'static str,
    pub noun: &'static str,
}

impl Wording {
    pub fn of(change: &Change<'_>) -> Self {
        let (verb, done) = match change {
            Change::Hold => ("hold", "held"),
            Change::Purge(_) => ("purge", "purged"),
            Change::Replay { .. } | Change::Release => ("replay", "replayed"),
            Change::MakeDue => ("retry", "retried"),
            Change::Move(_) => ("move", "moved"),
            Change::Edit(_) => return Self::EDIT,
        };
        let noun = noun_for(change.sources());
        Self { verb, done, noun }
    }

    pub const EDIT: Self = Self {
        verb: "edit",
        done: "edited",
        noun: "dead letter",
    };

    /// Prints what a change did, which may be a part of it if `outcome` is an error.
    pub fn report(
        self,
        console: &Console,
        changed: &Changed,
        is_dry_run: bool,
        outcome: Result<()>,
    ) -> Result<()> {
        let events = counted(changed.events, self.noun);
        let mut summary = serde_json::json!({ self.done: changed.events });
        if changed.freed_keys > 0 {
            summary["freed_keys"] = changed.freed_keys.into();
        }
        let more = consequences(changed);
        if is_dry_run {
            summary["dry_run"] = true.into();
            console.summary(&summary, "");
            if !console.is_json_forced() && outcome.is_ok() {
                let verb = self.verb;
                console.say(&format!("would {verb} {events}{more}; nothing was changed"));
            }
        } else if outcome.is_ok() || changed.events > 0 {
            console.summary(&summary, &format!("{} {events}{more}", self.done));
        } else {
            console.summary(&summary, "");
        }
        if changed.in_flight > 0 {
            let events = counted(changed.in_flight, "event");
            let error = Error::failed(format!("skipped {events} in flight"))
                .hint("try again, or pause the queue first");
            console.error(&error, Exit::TryLater);
        }
        if let Some((queue, id)) = &changed.first_invalid {
            let letters = counted(changed.invalid, "invalid letter");
            let hint = format!(
                "mend each, as with `spool -q {queue} dlq edit {}`, or send them as text with --force",
                id.short()
            );
            let error = Error::failed(format!("skipped {letters}")).hint(hint);
            console.error(&error, Exit::WithLosses);
        }
        outcome
    }
}

/// What else a person should know of a change, as clauses to follow its count.
fn consequences(changed: &Changed) -> String {
    let mut text = String::new();
    if changed.unchanged > 0 {
        let unchanged = number(changed.unchanged);
        text += &format!("; skipped {unchanged} in which the edit changes nothing");
    }
    for (count, noun) in [
        (changed.freed_keys, "blocked key"),
        (changed.freed_queues, "blocked queue"),
    ] {
        if count > 0 {
            let freed = counted(count, noun);
            text += &format!("; that frees {freed}, whose later events can now be sent");
        }
    }
    text
}

/// A watcher that is given a new bar for each pass over the lanes.
pub trait ShowsProgress: Watcher {
    fn set_progress(&mut self, progress: Progress);
}

/// Shows a change's progress and the events that it skips, and writes the archive if there is one.
pub struct ChangeWatcher<'a> {
    pub console: &'a Console,
    pub progress: Progress,
    pub archive: Option<&'a Path>,
}

impl ShowsProgress for ChangeWatcher<'_> {
    fn set_progress(&mut self, progress: Progress) {
        self.progress = progress;
    }
}

impl Watcher for ChangeWatcher<'_> {
    fn has_read(&mut self, bytes: u64) {
        self.progress.add_bytes(bytes);
    }

    fn skipped(&mut self, id: Id, why: &str) {
        self.console.warn(&format!("skipped {id}: {why}"));
    }

    fn before(&mut self, queue: &Queue, events: &[Stored]) -> Result<()> {
        let Some(path) = self.archive else {
            return Ok(());
        };
        let mut lines = Vec::new();
        for Stored { span, event } in events {
            let record = Record {
                queue: queue.name().as_str(),
                lane: span.lane,
                meta: &event.meta,
                payload: &event.payload,
            };
            record.write_json(&mut lines);
            lines.push(b'\n');
        }
        append_to_archive(path, &lines)
    }
}

/// The records are durable when this returns.
pub fn append_to_archive(path: &Path, records: &[u8]) -> Result<()> {
    append_lines(path, records, 0o600).map_err(|cause| Error::io("write the archive", path, cause))
}

impl Watcher for Progress {
    fn has_read(&mut self, bytes: u64) {
        self.add_bytes(bytes);
    }
}

/// Makes `change` to the selected events. With `archive`, their records are first appended there.
pub fn run(
    change: &Change<'_>,
    archive: Option<&Path>,
    args: &ChangeArgs,
    context: &Context,
) -> Result<()> {
    let console = &context.console;
    let mut watcher = ChangeWatcher {
        console,
        progress: Progress::default(),
        archive,
    };
    run_watched(change, &mut watcher, args, context)?;
    Ok(())
}

/// Makes `change` to the selected events, and returns how many it changed.
pub fn run_watched(
    change: &Change<'_>,
    watcher: &mut impl ShowsProgress,
    args: &ChangeArgs,
    context: &Context,
) -> Result<u64> {
    let console = &context.console;
    let wording = Wording::of(change);
    let is_all_by_default = matches!(change, Change::Release);
    if !args.selection.is_given() && !is_all_by_default {
        let message = format!("say which {}s to {}", wording.noun, wording.verb);
        let hint = "give their ids, or - to read them from stdin, \
                    or a filter such as --older-than 7d, or --all";
        return Err(Error::usage(message).hint(hint));
    }
    let (spool, names) = if args.selection.ids.is_empty() {
        context.queues_to_change(args.all_queues)?
    } else {
        context.queues_for_ids(args.all_queues)?
    };
    let asks = !args.yes && !args.dry_run && console.stdin.is_terminal();
    let mut changed = Changed::default();
    let mut faults = Vec::new();
    let mut unchecked_condition = match change {
        Change::Purge(_) => args.selection.filter.as_deref(),
        _ => None,
    };
    let mut absent_field = None;
    let outcome = args
        .selection
        .each_pass(console, wording.noun, Purpose::Change, |selection| {
            if let Some(condition) = unchecked_condition.take() {
                absent_field = absent_fields::find(condition, &spool, &names, change.sources())?;
            }
            if let Some(error) = &absent_field
                && count(change, &spool, &names, selection)? > 0
            {
                return Err(error.clone());
            }
            if asks {
                confirm(change, console, &spool, &names, selection)?;
            }
            if let Change::Replay {
                spread: Some(spread),
                ..
            } = change
            {
                spread.plan(count(change, &spool, &names, selection)?);
            }
            let total_bytes = spool.bytes_in(&names, change.sources())?;
            watcher.set_progress(console.byte_progress(wording.verb, total_bytes));
            for queue in spool.queues(&names) {
                let queue = queue?;
                match queue.settings.check() {
                    Ok(()) => {
                        queue.change(change, selection, args.dry_run, watcher, &mut changed)?
                    }
                    Err(fault) if selects_any(&queue, change, selection)? => {
                        faults.push(fault.context(queue.name()));
                    }
                    Err(_) => {}
                }
            }
            Ok(())
        });
    // A fault in one queue's settings does not stop the others, and exit 2 would say that nothing was changed.
    let exit = if changed.events > 0 {
        Exit::NeedsPerson
    } else {
        Exit::Usage
    };
    for fault in &faults {
        console.error(fault, exit);
    }
    wording.report(console, &changed, args.dry_run, outcome)?;
    Ok(changed.events)
}

fn selects_any(queue: &Queue, change: &Change<'_>, selection: &mut Selection) -> Result<bool> {
    let mut found = Changed::default();
    queue.change(change, selection, true, &mut (), &mut found)?;
    Ok(found.events > 0)
}

/// How many events the change would take. The selection is left as it was.
fn count(
    change: &Change<'_>,
    spool: &Spool,
    names: &[QueueName],
    selection: &mut Selection,
) -> Result<u64> {
    let picked_before = selection.picked;
    let failures_before = selection.filter.as_ref().and_then(|it| it.failures.clone());
    let mut found = Changed::default();
    for queue in spool.queues(names) {
        queue?.change(change, selection, true, &mut (), &mut found)?;
    }
    selection.rewind_to(picked_before);
    if let Some(filter) = &mut selection.filter {
        filter.failures = failures_before;
    }
    Ok(found.events)
}

/// Counts the selected events, asks whether to go on, and narrows the selection to what was counted.
fn confirm(
    change: &Change<'_>,
    console: &Console,
    spool: &Spool,
    names: &[QueueName],
    selection: &mut Selection,
) -> Result<()> {
    let picked_before = selection.picked;
    // The answer does not cover events that arrive or die while the question is open.
    let mut horizons = BTreeMap::new();
    for queue in spool.queues(names) {
        let queue = queue?;
        horizons.insert(queue.name().clone(), Horizon::at(&queue.snapshot()?));
    }
    selection.horizons = Some(horizons);
    let lanes = change.sources();
    let mut progress = console.byte_progress("counting", spool.bytes_in(names, lanes)?);
    let mut shares = Vec::new();
    let mut total = 0;
    for queue in spool.queues(names) {
        let queue = queue?;
        let mut found = Changed::default();
        queue.change(change, selection, true, &mut progress, &mut found)?;
        if found.events > 0 {
            let state = queue.snapshot()?;
            let all = number(lanes.iter().map(|lane| state.count(*lane)).sum());
            let selected = number(found.events);
            shares.push(format!("{selected} of the {all} in {}", queue.name()));
            total += found.events;
        }
    }
    selection.check_filter_limits()?;
    let Wording { verb, noun, .. } = Wording::of(change);
    let question = format!("{verb} {} ({})?", counted(total, noun), shares.join(", "));
    if total > 0 && !console.confirm(&question) {
        return Err(Error::failed("nothing was changed"));
    }
    selection.limit = Some(selection.picked);
    selection.rewind_to(picked_before);
    Ok(())
}
