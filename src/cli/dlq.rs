//! `spool dlq`

use std::path::PathBuf;

use super::Context;
use super::changing::{self, ChangeArgs};
use super::listing::{self, ListArgs};
use super::selection::SelectionArgs;
use super::{edit, summary};
use crate::error::Result;
use crate::event::Lane;
use crate::queue::Change;

/// Look at, fix, replay or delete dead letters
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  spool dlq summary                     what failed, why and when
  spool dlq inspect --code http:400     the letters themselves
  spool dlq replay --code http:400      send them again at the next forward
  spool dlq purge --older-than 30d      delete old ones")]
pub enum Command {
    /// Count dead letters by reason and code, and show when they died
    #[command(after_help = "\
Examples:
  spool dlq summary
  spool dlq summary --since 2h
  spool dlq summary | jq -r '[.count, .code] | @tsv'")]
    Summary(SelectionArgs),

    /// List dead letters, or show some in full by id
    ///
    /// Each queue's letters come oldest first, counting an edited letter from its edit.
    #[command(after_help = "\
Examples:
  spool dlq inspect --since 2h
  spool dlq inspect 9b1c03d7e2f4
  spool dlq inspect --where '.payload.total < 0' --count
  spool dlq inspect | jq -r .error.message")]
    Inspect(ListArgs),
    /// Replace a dead letter's payload, in an editor or from a pipe
    ///
    /// The new payload is checked before it is stored, and the letter's history notes who changed it and when. It keeps
    /// its id, and stays dead until it is replayed. The old payload is not kept.
    ///
    /// From a record, only the payload and its format are taken; a changed label is reported, with exit code 65.
    /// jq before 1.7 rounds long numbers, and the editor does not.
    #[command(after_help = "\
Examples:
  spool dlq edit 9b1c03d7e2f4
  spool dlq inspect --code http:422 |
    jq '.payload.currency = \"EUR\"' | spool dlq edit -")]
    Edit(edit::Args),
    /// Send dead letters again, with fresh tries
    ///
    /// They move to the retry lane, which the next `spool forward` serves first.
    #[command(after_help = "\
Examples:
  spool dlq replay --code http:400 --dry-run
  spool dlq replay --all
  spool dlq inspect | jq 'select(.labels.source == \"erp\")' | spool dlq replay -")]
    Replay {
        /// Also replay input that was not valid JSON and has not been edited, as text
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Delete dead letters for good
    #[command(after_help = "\
Examples:
  spool dlq purge --older-than 30d --archive old.jsonl
  spool dlq inspect | jq 'select(.payload.test)' | spool dlq purge -")]
    Purge(PurgeArgs),
}

#[derive(clap::Args)]
pub struct PurgeArgs {
    /// First append their records to this file
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
    #[command(flatten)]
    change: ChangeArgs,
}

impl PurgeArgs {
    pub fn run(&self, lane: Lane, context: &Context) -> Result<()> {
        let archive = self.archive.as_deref();
        changing::run(&Change::Purge(lane), archive, &self.change, context)
    }
}

pub fn run(command: &Command, context: &Context) -> Result<()> {
    match command {
        Command::Inspect(args) => listing::list(args, context, &[Lane::Dead]),
        Command::Summary(selection) => summary::run(selection, context),
        Command::Edit(args) => edit::run(args, context),
        Command::Purge(args) => args.run(Lane::Dead, context),
        Command::Replay {
            force,
            change: args,
        } => {
            let change = Change::Replay {
                takes_invalid: *force,
            };
            changing::run(&change, None, args, context)
        }
    }
}
