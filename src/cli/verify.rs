//! `spool verify` and `spool repair`

use serde::Serialize;

use super::Context;
use super::console::Exit;
use super::table::counted;
use crate::error::{Error, Result};
use crate::queue::Finding;
use crate::queue::{Queue, Reporter};

/// A summary lists this many findings. Every one is reported as a warning as well.
const MAX_LISTED: usize = 1000;

/// Read every byte and report any damage
///
/// It changes nothing, and works on a live spool or a read-only copy. The exit code is 65 if there is damage.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  spool verify\n  spool verify --dir /backup/spool --json")]
pub struct VerifyArgs {}

/// Set damaged bytes aside, and correct the counts
///
/// The bytes are kept in the queue's quarantine folder. Every event that can still be read stays where it is.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  spool repair --dry-run\n  spool repair --all-queues")]
pub struct RepairArgs {
    /// Report what would be repaired, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Act on every queue
    #[arg(long)]
    all_queues: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    queue: String,
    /// Events that can be read.
    events: u64,
    lost: u64,
    problems: u64,
    findings: Vec<Finding>,
}

impl Summary {
    fn note(&mut self, finding: Finding, context: &Context) {
        context.console.warn(&finding.to_string());
        self.problems += 1;
        self.findings
            .extend((self.findings.len() < MAX_LISTED).then_some(finding));
    }
}

pub fn verify(_: &VerifyArgs, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_read()?;
    spool
        .queues(&names)
        .try_for_each(|queue| verify_queue(&queue?, context))
}

fn verify_queue(queue: &Queue, context: &Context) -> Result<()> {
    let mut summary = Summary {
        queue: queue.name().to_string(),
        ..Summary::default()
    };
    let mut progress = context.console.progress("verifying", None, true);
    let (events, lost) = queue.verify(
        &mut |finding| summary.note(finding, context),
        &mut |bytes| progress.add_bytes(bytes),
    )?;
    summary.events = events;
    summary.lost = lost;
    let sound = format!("{}: {}, no damage", summary.queue, counted(events, "event"));
    context
        .console
        .summary(&summary, if summary.problems == 0 { &sound } else { "" });
    if summary.problems > 0 {
        let places = counted(summary.problems, "problem");
        let lost = counted(lost, "event");
        let command = context.command_for(&summary.queue, "repair");
        let error = Error::failed(format!(
            "{}: found {places}; {lost} cannot be read, and {events} can",
            summary.queue
        ));
        context.console.error(
            &error.hint(format!("`{command}` sets the damaged bytes aside")),
            Exit::WithLosses,
        );
    }
    Ok(())
}

pub fn repair(args: &RepairArgs, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_change(args.all_queues)?;
    for queue in spool.queues(&names) {
        let queue = queue?;
        if args.dry_run {
            verify_queue(&queue, context)?;
            continue;
        }
        let mut summary = Summary {
            queue: queue.name().to_string(),
            ..Summary::default()
        };
        summary.lost = queue.repair(&mut |finding| summary.note(finding, context))?;
        summary.events = queue
            .snapshot()?
            .lanes
            .iter()
            .map(|lane| lane.tally.events)
            .sum();
        let places = counted(summary.problems, "problem");
        let lost = counted(summary.lost, "event");
        context.console.summary(
            &summary,
            &format!("{}: repaired {places}; {lost} lost", summary.queue),
        );
        if summary.problems > 0 {
            context.console.raise(Exit::WithLosses);
        }
    }
    Ok(())
}
