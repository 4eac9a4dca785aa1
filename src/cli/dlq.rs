//! `spool dlq`

use std::path::PathBuf;

use super::Context;
use super::changing::{self, ChangeArgs};
use super::listing::{self, ListArgs};
use super::{edit, import, summary};
use crate::config::{Period, QueueName};
use crate::error::{Error, Result};
use crate::event::Lane;
use crate::queue::{Change, Spread};

/// Look at, fix, replay or delete dead letters
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  spool dlq summary                     what failed, why and when
  spool dlq inspect --cause 3f9a01c2    the letters of one row of the summary
  spool dlq replay --cause 3f9a01c2     send them again at the next forward
  spool dlq purge --older-than 30d      delete old ones")]
pub enum Command {
    /// Count dead letters by cause, and show when they died
    ///
    /// A cause is a message with its ids, numbers, times and values masked. Its name
    /// selects those letters in any command, with --cause. A table has as many rows as fit the
    /// screen, and `--table | less` has them all.
    #[command(after_help = "\
Examples:
  spool dlq summary
  spool dlq summary --since 2h
  spool dlq summary --by .labels.source
  spool dlq summary --csv > causes.csv")]
    Summary(summary::Args),

    /// List dead letters, or show some in full by id
    ///
    /// Each queue's letters come oldest first, counting an edited letter from its edit.
    #[command(after_help = "\
Examples:
  spool dlq inspect --since 2h
  spool dlq inspect 9b1c03d7e2f4
  spool dlq inspect --cause 3f9a01c2 --csv --select .payload > letters.csv
  spool dlq inspect --where '.payload.total < 0' --count
  spool dlq inspect | jq -r .error.message")]
    Inspect(ListArgs),
    /// Change dead letters with jq, in an editor, or from a pipe
    ///
    /// A letter keeps its id, and stays dead until it is replayed. Its new payload and labels are
    /// checked first, and its history notes who changed it and when. Only --archive keeps the old ones.
    #[command(after_help = "\
Examples:
  spool dlq edit --code http:422 --jq '.payload.currency = \"EUR\"' --dry-run
  spool dlq edit --all --jq 'del(.payload.note)' --archive undo.jsonl
  spool dlq edit - < undo.jsonl    put the old payloads and labels back
  spool dlq edit 9b1c03d7e2f4      open one in $VISUAL or $EDITOR")]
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
        /// Make them due evenly over this time, so that live events keep flowing
        #[arg(long, value_name = "DURATION")]
        spread: Option<Period>,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Move dead letters to another queue, to set them aside or to send them elsewhere
    ///
    /// They stay dead, with their ids, errors and history. Each is moved exactly once, through any
    /// crash. The old queue counts them as purged.
    #[command(after_help = "\
Examples:
  spool dlq move -q orders --code http:422 --to-queue parked
  spool dlq move -q parked --all --to-queue orders")]
    Move {
        /// The queue that takes them. It is made if it is not there
        #[arg(long, value_name = "NAME")]
        to_queue: QueueName,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Delete dead letters
    ///
    /// They are gone for good, unless --archive keeps their records for `spool dlq import`.
    #[command(after_help = "\
Examples:
  spool dlq purge --older-than 30d --archive old.jsonl
  spool dlq inspect | jq 'select(.payload.test)' | spool dlq purge -")]
    Purge(PurgeArgs),
    /// Store archived records as dead letters again
    ///
    /// They keep their ids, labels, errors and history. Each goes to the queue that its record
    /// names, unless -q names another, and is passed over if that queue has its id already.
    #[command(after_help = "\
Examples:
  spool dlq import old.jsonl
  spool dlq inspect -q orders | ssh other-host spool dlq import -")]
    Import(import::Args),
}

#[derive(clap::Args)]
pub struct PurgeArgs {
    /// First append their records to this file, which `dlq import` can read
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
    #[command(flatten)]
    change: ChangeArgs,
}

impl PurgeArgs {
    pub fn run(&self, lane: Lane, context: &Context) -> Result<()> {
        let archive = self.archive.as_deref();
        if let Some(path) = archive {
            context.refuse_own_file("--archive", path)?;
        }
        changing::run(&Change::Purge(lane), archive, &self.change, context)
    }
}

pub fn run(command: &Command, context: &Context) -> Result<()> {
    match command {
        Command::Inspect(args) => listing::list(args, context, &[Lane::Dead]),
        Command::Summary(args) => summary::run(args, context),
        Command::Import(args) => import::run(args, context),
        Command::Edit(args) => edit::run(args, context),
        Command::Purge(args) => args.run(Lane::Dead, context),
        Command::Move { to_queue, change } => move_to(to_queue, change, context),
        Command::Replay {
            force,
            spread,
            change: args,
        } => {
            let spread = spread.map(|period| Spread::new(period.0));
            let change = Change::Replay {
                takes_invalid: *force,
                spread: spread.as_ref(),
            };
            changing::run(&change, None, args, context)
        }
    }
}

fn move_to(name: &QueueName, args: &ChangeArgs, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_read()?;
    if names == [name.clone()] {
        let message = format!("the letters are in {name} already");
        return Err(Error::usage(message).hint("-q names the queue that they come from"));
    }
    spool.check_name(name)?;
    changing::run(&Change::Move(name), None, args, context)
}
