//! The options of `spool status`.

use std::str::FromStr;
use std::time::Duration;

use crate::config::Period;
use crate::queue::{Age, Purpose, Status};

/// Long enough for a daily run to be missed once.
const USUAL_MAX_AGE: Duration = Duration::from_secs(2 * 24 * 3600);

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
    /// Exit with 69 if a queue is blocked, paused, misconfigured or not being sent, 75 if one cannot deliver or collect or stays locked, 65 for dead letters or damage
    #[arg(long)]
    pub check: bool,
    /// With --check, exit with 69 if an event has waited longer than this, or never with `off` [default: 2d]
    #[arg(long, value_name = "DURATION", requires = "check")]
    pub max_age: Option<MaxAge>,
}

#[derive(Clone, Copy)]
pub enum MaxAge {
    Off,
    Of(Duration),
}

impl FromStr for MaxAge {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "off" => Ok(Self::Off),
            _ => Ok(Self::Of(text.parse::<Period>()?.0)),
        }
    }
}

impl Args {
    /// The age of the queue's oldest event, if that is past `--max-age`.
    pub fn overdue_age(&self, status: &Status) -> Option<Age> {
        let max_age = match self.max_age {
            Some(MaxAge::Of(given)) => given,
            Some(MaxAge::Off) => return None,
            None if status.purpose == Purpose::Stored => return None,
            None => USUAL_MAX_AGE,
        };
        status.oldest_age.filter(|age| age.distance() > max_age)
    }
}
