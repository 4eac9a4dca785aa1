//! `spool defer`

use super::Context;
use super::changing::{ChangeArgs, Follower, Job};
use super::dlq::PurgeArgs;
use super::listing::{self, ListArgs, bytes_in};
use crate::error::{Error, Result};
use crate::event::{Lane, Mode};
use crate::queue::{Change, Changed};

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

const REPLAY: Job<'_> = Job {
    change: Change::Release,
    verb: "replay",
    done: "replayed",
    archive: None,
    is_all_by_default: true,
};

pub fn run(command: &Command, context: &Context) -> Result<()> {
    match command {
        Command::Inspect(args) => listing::list(args, context, &[Lane::Deferred]),
        Command::Purge(args) => args.run(Lane::Deferred, context),
        Command::Replay { open: true, change }
            if change.selection.is_given() || change.selection.limit.is_some() =>
        {
            Err(Error::usage(
                "--open takes every deferred event, so it takes no selection",
            ))
        }
        Command::Replay { open: true, change } if !change.dry_run => {
            replay_and_open(change, context)
        }
        Command::Replay { change, .. } => REPLAY.run(change, context),
    }
}

fn replay_and_open(args: &ChangeArgs, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_change(args.all_queues)?;
    let progress = context.console.progress(
        "replay",
        Some(bytes_in(&spool, &names, &[Lane::Deferred])?),
        true,
    );
    let mut follower = Follower {
        console: &context.console,
        progress,
        archive: None,
        is_silent: false,
    };
    let mut changed = Changed::default();
    let outcome = spool.queues(&names).try_for_each(|queue| {
        let queue = queue?;
        queue.release_and_open(&mut follower, &mut changed)?;
        for (source, _) in queue
            .source_modes()?
            .iter()
            .filter(|(_, mode)| **mode == Mode::Defer)
        {
            queue.warn(&format!(
                "the source {source} has a mode of its own, and is still deferred"
            ));
        }
        Ok(())
    });
    REPLAY.report(&context.console, &changed, false, outcome)
}
