//! `spool verify` and `spool repair`

use serde::Serialize;

use super::Context;
use super::console::{Console, Exit};
use super::table::counted;
use crate::error::{Error, Result};
use crate::event::Lane;
use crate::queue::{Finding, Queue, Reporter};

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
struct Verified {
    queue: String,
    /// Events that can be read.
    events: u64,
    lost: u64,
    problems: u64,
    findings: Vec<Finding>,
}

impl Verified {
    fn of(queue: &Queue) -> Self {
        Self {
            queue: queue.name().to_string(),
            ..Self::default()
        }
    }

    fn add(&mut self, finding: Finding, console: &Console) {
        console.warn(&finding.to_string());
        self.problems += 1;
        if self.findings.len() < MAX_LISTED {
            self.findings.push(finding);
        }
    }
}

pub fn verify(_: &VerifyArgs, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_read()?;
    for queue in spool.queues(&names) {
        verify_queue(&queue?, context)?;
    }
    Ok(())
}

pub fn repair(args: &RepairArgs, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_change(args.all_queues)?;
    for queue in spool.queues(&names) {
        if args.dry_run {
            verify_queue(&queue?, context)?;
        } else {
            repair_queue(&queue?, &context.console)?;
        }
    }
    Ok(())
}

fn verify_queue(queue: &Queue, context: &Context) -> Result<()> {
    let console = &context.console;
    let name = queue.name().as_str();
    let mut summary = Verified::of(queue);
    let mut progress = console.progress("verifying", None, true);
    let (events, lost) = queue
        .verify(&mut |finding| summary.add(finding, console), &mut |bytes| {
            progress.add_bytes(bytes)
        })?;
    summary.events = events;
    summary.lost = lost;
    if summary.problems == 0 {
        let words = format!("{name}: {}, no damage", counted(events, "event"));
        console.summary(&summary, &words);
        return Ok(());
    }
    console.summary(&summary, "");
    let problems = counted(summary.problems, "problem");
    let lost = counted(lost, "event");
    let message = format!("{name}: found {problems}; {lost} cannot be read, and {events} can");
    let hint = format!("`spool -q {name} repair` sets the damaged bytes aside");
    console.error(&Error::failed(message).hint(hint), Exit::WithLosses);
    Ok(())
}

fn repair_queue(queue: &Queue, console: &Console) -> Result<()> {
    let mut summary = Verified::of(queue);
    summary.lost = queue.repair(&mut |finding| summary.add(finding, console))?;
    let state = queue.snapshot()?;
    summary.events = Lane::ALL.into_iter().map(|lane| state.count(lane)).sum();
    let problems = counted(summary.problems, "problem");
    let lost = counted(summary.lost, "event");
    let words = format!("{}: repaired {problems}; {lost} lost", queue.name());
    console.summary(&summary, &words);
    if summary.problems > 0 {
        console.raise(Exit::WithLosses);
    }
    Ok(())
}
