//! `spool status`

mod advice;
mod check;
mod view;

use super::Context;
use super::console::{Exit, unless_pipe_closed};
use crate::config::Period;
use crate::error::Result;
use crate::queue::{Age, Reporter, Spool, Status};

/// Show each queue's state, and what to do about it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool status
  spool status | jq 'select(.dead > 0) | .queue'
  spool status --check --max-age 1h || echo 'look at the spool'
  spool status --prometheus > spool.prom")]
pub struct Args {
    /// Print metrics in Prometheus's text format
    #[arg(long)]
    prometheus: bool,
    /// Exit with 69 if a queue is blocked, paused or misconfigured, 75 if one is storing or stays locked, 65 for dead letters or damage
    #[arg(long)]
    check: bool,
    /// With --check, also exit with 69 if an event has waited longer than this
    #[arg(long, value_name = "DURATION", requires = "check")]
    max_age: Option<Period>,
}

impl Args {
    /// The age of the queue's oldest event, if that is past `--max-age`.
    fn overdue_age(&self, status: &Status) -> Option<Age> {
        let max_age = self.max_age?.0;
        status.oldest_age.filter(|age| age.distance() > max_age)
    }
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let (spool, names) = context.queues_to_read()?;
    let mut statuses = Vec::new();
    for name in &names {
        match spool.status(name) {
            Ok(mut status) => {
                status.tail_behind_bytes = super::tail::bytes_behind(&spool, name, console);
                statuses.push(status);
            }
            // One queue that cannot be read does not hide the others.
            Err(error) => console.error(&error, Exit::of(&error)),
        }
    }
    // The statuses are printed first, because a check may have to wait for a lock.
    let printed = print(&statuses, &spool, args, context);
    if args.check {
        for status in &statuses {
            check::check(status, &spool, args, context);
        }
    }
    unless_pipe_closed(printed)
}

fn print(statuses: &[Status], spool: &Spool, args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    if args.prometheus {
        return console.write(Status::prometheus(statuses).as_bytes());
    }
    if console.shows_tables() {
        return console.write(view::render(statuses, spool, args, context).as_bytes());
    }
    for status in statuses {
        console.write_json(status)?;
        if let Some(fault) = &status.settings_fault {
            console.warn(&format!("{}: {fault}", status.queue));
        }
    }
    Ok(())
}
