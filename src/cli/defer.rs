//! `spool defer`

use super::Context;
use super::changing::{self, ChangeArgs, ChangeWatcher, Wording};
use super::dlq::PurgeArgs;
use super::listing::{self, ListArgs};
use crate::error::{Error, Result};
use crate::event::{Lane, Mode};
use crate::queue::{Change, Changed, Queue};

/// Look at, release or delete the events kept by `spool mode defer`
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  spool defer inspect\n  spool defer replay --open")]
pub enum Command {
    /// List deferred events, oldest first
    #[command(
        after_help = "Examples:\n  spool defer inspect --count\n  spool defer inspect --label source=erp | jq .payload"
    )]
    Inspect(ListArgs),
    /// Move deferred events, all by default, to the end of pending
    #[command(
        after_help = "Examples:\n  spool defer replay --open\n  spool defer replay --label source=erp"
    )]
    Replay {
        /// Take them all and open the queue in the same step, so that no newer event overtakes or is left behind
        #[arg(long)]
        open: bool,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Delete deferred events for good
    #[command(
        after_help = "Examples:\n  spool defer purge --label source=test\n  spool defer purge --all --archive deferred.jsonl"
    )]
    Purge(PurgeArgs),
}

pub fn run(command: &Command, context: &Context) -> Result<()> {
    match command {
        Command::Inspect(args) => listing::list(args, context, &[Lane::Deferred]),
        Command::Purge(args) => args.run(Lane::Deferred, context),
        Command::Replay { open, change: args } => {
            if *open && args.selection.is_given_or_limited() {
                let message = "--open takes every deferred event, so it takes no selection";
                return Err(Error::usage(message));
            }
            if *open && !args.dry_run {
                return replay_and_open(args, context);
            }
            changing::run(&Change::Release, None, args, context)
        }
    }
}

fn replay_and_open(args: &ChangeArgs, context: &Context) -> Result<()> {
    let console = &context.console;
    let (spool, names) = context.queues_to_change(args.all_queues)?;
    let total_bytes = spool.bytes_in(&names, &[Lane::Deferred])?;
    let mut watcher = ChangeWatcher {
        console,
        progress: console.byte_progress("replay", total_bytes),
        archive: None,
    };
    let mut changed = Changed::default();
    let outcome = spool.queues(&names).try_for_each(|queue| {
        let queue = queue?;
        queue.release_and_open(&mut watcher, &mut changed)?;
        warn_of_deferred_sources(&queue)
    });
    Wording::of(&Change::Release).report(console, &changed, false, outcome)
}

fn warn_of_deferred_sources(queue: &Queue) -> Result<()> {
    for (source, mode) in queue.source_modes()? {
        if mode == Mode::Defer {
            queue.warn(&format!(
                "the source {source} has a mode of its own, and is still deferred"
            ));
        }
    }
    Ok(())
}
