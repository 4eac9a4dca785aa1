//! `spool dump`

use super::Context;
use super::listing::{self, ListArgs};
use crate::error::Result;
use crate::event::Lane;

/// List the events that are waiting to be sent
///
/// Retries come first, as they joined their lane, and then pending events. `forward` sends retries in order of arrival.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool dump --limit 10
  spool dump --label source=erp --count
  spool dump --select '{id, order: .payload.order}'")]
pub struct Args {
    #[command(flatten)]
    list: ListArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    listing::list(&args.list, context, &[Lane::Retry, Lane::Pending])
}
