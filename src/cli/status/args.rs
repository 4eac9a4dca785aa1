//! The options of `spool status`.

use crate::config::Period;
use crate::queue::{Age, Status};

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
    pub prometheus: bool,
    /// Exit with 69 if a queue is blocked, paused or misconfigured, 75 if one is storing or stays locked, 65 for dead letters or damage
    #[arg(long)]
    pub check: bool,
    /// With --check, also exit with 69 if an event has waited longer than this
    #[arg(long, value_name = "DURATION", requires = "check")]
    pub max_age: Option<Period>,
}

impl Args {
    /// The age of the queue's oldest event, if that is past `--max-age`.
    pub fn overdue_age(&self, status: &Status) -> Option<Age> {
        let max_age = self.max_age?.0;
        status.oldest_age.filter(|age| age.distance() > max_age)
    }
}
