//! `spool status`

mod advice;
mod view;

use super::Context;
use super::console::{Exit, unless_pipe_closed};
use crate::config::Period;
use crate::error::Result;
use crate::event::{AlertKind, Time};
use crate::queue::{Health, Spool, Status};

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
    /// Exit with 69 if a queue is blocked, paused or misconfigured, 75 if one is storing, 65 for dead letters or damage
    #[arg(long)]
    check: bool,
    /// With --check, also exit with 69 if an event has waited longer than this
    #[arg(long, value_name = "DURATION", requires = "check")]
    max_age: Option<Period>,
}

impl Args {
    fn is_overdue(&self, status: &Status) -> bool {
        let (Some(max_age), Some(oldest)) = (self.max_age, status.oldest_pending_at) else {
            return false;
        };
        Time::now().since(oldest) > max_age.0
    }

    /// The exit code of `--check` for one queue.
    fn exit_for(&self, status: &Status) -> Exit {
        if self.is_overdue(status) {
            return Exit::NeedsPerson;
        }
        let is_damaged = status.incidents.contains(&AlertKind::Damage);
        match status.state {
            Health::Paused | Health::Blocked | Health::Misconfigured => Exit::NeedsPerson,
            Health::Storing => Exit::TryLater,
            Health::Ready if status.dead > 0 || is_damaged => Exit::WithLosses,
            Health::Ready => Exit::Done,
        }
    }
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let (spool, names) = context.queues_to_read()?;
    let mut statuses = Vec::new();
    for name in &names {
        match spool.status(name) {
            Ok(status) => statuses.push(status),
            // One queue that cannot be read does not hide the others.
            Err(error) => console.error(&error, Exit::of(&error)),
        }
    }
    if args.check {
        for status in &statuses {
            console.raise(args.exit_for(status));
        }
    }
    unless_pipe_closed(print(&statuses, &spool, args, context))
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
    }
    Ok(())
}
