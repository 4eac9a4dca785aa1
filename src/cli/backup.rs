//! `spool backup`

use std::path::PathBuf;

use super::Context;
use super::table::counted;
use crate::error::Result;
use crate::event::Lane;

/// Copy the spool to a new directory, while it is in use
///
/// The copy is a spool, with each queue as it was at one commit. To restore it, put it in the old one's place or name
/// it with --dir. The exit code is 65 if damage kept events out of it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool backup /backup/spool-$(date +%F)
  spool backup -q orders orders-before-the-fix")]
pub struct Args {
    /// Where the copy goes; it must be new or empty
    #[arg(value_name = "DIR")]
    target: PathBuf,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_read()?;
    context.refuse_own_file("backup", &args.target)?;
    let bytes = spool.bytes_in(&names, &Lane::STORED)?;
    let mut progress = context.console.byte_progress("copying", bytes);
    let chosen = context.queue.as_ref();
    let backed_up = spool.back_up(chosen, &args.target, &mut |bytes| progress.add_bytes(bytes))?;
    let words = format!(
        "backed up {} in {} to {}",
        counted(backed_up.events, "event"),
        counted(backed_up.queues, "queue"),
        args.target.display()
    );
    context.console.summary(&backed_up, &words);
    Ok(())
}
