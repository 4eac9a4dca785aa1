//! `spool hold`

use super::Context;
use super::changing::{self, ChangeArgs};
use crate::error::Result;
use crate::queue::Change;

/// Set waiting events aside as dead letters
///
/// They get the reason `held`, and `spool dlq replay` brings them back. An event that is being sent just now is skipped.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool hold --label source=erp
  spool dump | jq 'select(.payload.total > 1000)' | spool hold -")]
pub struct Args {
    #[command(flatten)]
    change: ChangeArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    changing::run(&Change::Hold, None, &args.change, context)
}
