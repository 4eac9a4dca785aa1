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
    /// For how long a look at the queue's inputs has been due, if that is past `--max-age`.
    pub fn overdue_collecting(&self, status: &Status) -> Option<Duration> {
        let max_age = self.max_age()?;
        status.uncollected_for.filter(|time| *time > max_age)
    }

    fn max_age(&self) -> Option<Duration> {
        match self.max_age {
            Some(MaxAge::Of(given)) => Some(given),
            Some(MaxAge::Off) => None,
            None => Some(USUAL_MAX_AGE),
        }
    }

    /// The age of the queue's oldest event, if that is past `--max-age`.
    pub fn overdue_age(&self, status: &Status) -> Option<Age> {
        if self.max_age.is_none() && status.purpose == Purpose::Stored {
            return None;
        }
        let max_age = self.max_age()?;
        status.oldest_age.filter(|age| age.distance() > max_age)
    }
}
