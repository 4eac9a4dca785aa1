//! `spool find`

use super::Context;
use super::listing::{self, ListArgs};
use crate::error::{Error, Result};
use crate::event::Lane;

/// Events mostly move from an earlier lane of these to a later one.
const LANES: [Lane; 5] = [
    Lane::Deferred,
    Lane::Pending,
    Lane::Retry,
    Lane::Dead,
    Lane::Delivered,
];

/// Find out what happened to an event, in any queue and lane
///
/// Delivered events are found for as long as the setting keep_delivered keeps them. For the id of an event that is
/// gone, it gives the entries of the transaction_log, and the exit code is still 65.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool find --where '.payload.order == 1234'
  spool find --contains INV-2041 --since 2d
  spool find 9b1c03d7e2f4")]
pub struct Args {
    #[command(flatten)]
    list: ListArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    if !args.list.selection.is_given_or_limited() {
        let hint = "give an id, or a filter such as --contains TEXT or --where JQ, or --all";
        return Err(Error::usage("say which events to find").hint(hint));
    }
    listing::list(&args.list, context, &LANES)
}
