//! What the commands that move or delete selected events have in common.

use std::io::IsTerminal;
use std::path::Path;

use super::Context;
use super::console::{Console, Exit, Progress};
use super::listing::{bytes_in, noun_for};
use super::selection::SelectionArgs;
use super::table::{counted, number};
use crate::config::QueueName;
use crate::error::{Error, Result};
use crate::event::{Id, Record, Time};
use crate::output::append_lines;
use crate::queue::Stored;
use crate::queue::{Change, Changed, Queue, Reporter, Selection, Spool, Watcher};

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

/// A change, and the words for it.
pub struct Job<'a> {
    pub change: Change<'a>,
    pub verb: &'static str,
    /// Also the summary's field.
    pub done: &'static str,
    pub archive: Option<&'a Path>,
    /// Whether it acts on everything when nothing is selected.
    pub is_all_by_default: bool,
}

pub struct Follower<'a> {
    pub console: &'a Console,
    pub progress: Progress,
    pub archive: Option<&'a Path>,
    pub is_silent: bool,
}

impl Watcher for Follower<'_> {
    fn has_read(&mut self, bytes: u64) {
        self.progress.add_bytes(bytes);
    }

    fn skipped(&mut self, id: Id, why: &str) {
        if !self.is_silent {
            self.console.warn(&format!("skipped {id}: {why}"));
        }
    }

    fn before(&mut self, queue: &Queue, events: &[Stored]) -> Result<()> {
        let Some(path) = self.archive else {
            return Ok(());
        };
        let mut lines = Vec::new();
        for Stored { span, event } in events {
            Record {
                queue: queue.name().as_str(),
                lane: span.lane,
                meta: &event.meta,
                payload: &event.payload,
            }
            .write_json(&mut lines);
            lines.push(b'\n');
        }
        append_lines(path, &lines, 0o600)
            .map_err(|cause| Error::io("write the archive", path, cause))
    }
}

impl Job<'_> {
    pub fn run(&self, args: &ChangeArgs, context: &Context) -> Result<()> {
        let console = &context.console;
        let noun = noun_for(self.change.sources());
        if !args.selection.is_given() && !self.is_all_by_default {
            return Err(Error::usage(format!("say which {noun}s to {}", self.verb))
                .hint("give their ids, or - to read them from stdin, or a filter such as --older-than 7d, or --all"));
        }
        let (spool, names) = match args.selection.ids.is_empty() {
            true => context.queues_to_change(args.all_queues)?,
            false => context.queues_to_read()?,
        };
        let asks = !args.yes && !args.dry_run && console.stdin.is_terminal();
        let mut changed = Changed::default();
        let outcome = args.selection.each_pass(console, noun, |selection| {
            if asks {
                self.confirm(console, &spool, &names, selection)?;
            }
            let progress = console.progress(
                self.verb,
                Some(bytes_in(&spool, &names, self.change.sources())?),
                true,
            );
            let mut follower = Follower {
                console,
                progress,
                archive: self.archive,
                is_silent: false,
            };
            spool.queues(&names).try_for_each(|queue| {
                queue?.change(
                    &self.change,
                    selection,
                    args.dry_run,
                    &mut follower,
                    &mut changed,
                )
            })
        });
        self.report(console, &changed, args.dry_run, outcome)
    }

    /// Counts, asks, and narrows the selection to what was counted.
    fn confirm(
        &self,
        console: &Console,
        spool: &Spool,
        names: &[QueueName],
        selection: &mut Selection,
    ) -> Result<()> {
        let picked = selection.picked;
        let asked_at = Time::now();
        let mut counts = Vec::new();
        let mut total = 0;
        let progress = console.progress(
            "counting",
            Some(bytes_in(spool, names, self.change.sources())?),
            true,
        );
        let mut follower = Follower {
            console,
            progress,
            archive: None,
            is_silent: true,
        };
        for queue in spool.queues(names) {
            let queue = queue?;
            let mut found = Changed::default();
            queue.change(&self.change, selection, true, &mut follower, &mut found)?;
            let state = queue.snapshot()?;
            let held: u64 = self
                .change
                .sources()
                .iter()
                .map(|lane| state.count(*lane))
                .sum();
            counts.extend((found.events > 0).then(|| {
                format!(
                    "{} of the {} in {}",
                    number(found.events),
                    number(held),
                    queue.name()
                )
            }));
            total += found.events;
        }
        let question = format!(
            "{} {} ({})?",
            self.verb,
            counted(total, noun_for(self.change.sources())),
            counts.join(", ")
        );
        if total > 0 && !console.confirm(&question) {
            return Err(Error::failed("nothing was changed"));
        }
        // What arrives while a person is thinking is not what they agreed to.
        selection.limit = Some(selection.picked);
        selection.until = selection
            .until
            .into_iter()
            .chain([asked_at.plus(std::time::Duration::from_millis(1))])
            .min();
        selection.rewind_to(picked);
        Ok(())
    }

    pub fn report(
        &self,
        console: &Console,
        changed: &Changed,
        is_dry_run: bool,
        outcome: Result<()>,
    ) -> Result<()> {
        let events = counted(changed.events, noun_for(self.change.sources()));
        let mut summary = serde_json::json!({ self.done: changed.events });
        if is_dry_run {
            summary["dry_run"] = true.into();
            console.summary(&summary, "");
            if !console.is_json_forced() && outcome.is_ok() {
                console.say(&format!(
                    "would {} {events}; nothing was changed",
                    self.verb
                ));
            }
        } else {
            let is_worth_saying = outcome.is_ok() || changed.events > 0;
            console.summary(
                &summary,
                &if is_worth_saying {
                    format!("{} {events}", self.done)
                } else {
                    String::new()
                },
            );
        }
        if changed.in_flight > 0 {
            let error = Error::failed(format!(
                "skipped {} in flight",
                counted(changed.in_flight, "event")
            ));
            console.error(
                &error.hint("try again, or `spool pause` first"),
                Exit::TryLater,
            );
        }
        if changed.invalid > 0 {
            let error = Error::failed(format!(
                "skipped {}",
                counted(changed.invalid, "invalid letter")
            ));
            console.error(
                &error
                    .hint("mend them with `spool dlq edit ID`, or send them as text with --force"),
                Exit::WithLosses,
            );
        }
        outcome
    }
}
