//! `spool retry`

use super::Context;
use super::changing::{self, ChangeArgs};
use crate::error::Result;
use crate::queue::Change;

/// Make events that wait for a later time due now
///
/// These are rejected events between two tries, and events that were scheduled. They keep the tries that they have
/// spent, and the next `spool forward` sends them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool retry --all
  spool retry --code http:409 --dry-run")]
pub struct Args {
    #[command(flatten)]
    change: ChangeArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    changing::run(&Change::MakeDue, None, &args.change, context)
}
