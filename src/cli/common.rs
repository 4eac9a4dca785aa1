//! The options that every subcommand takes.

use std::path::PathBuf;

use super::console::Style;
use crate::config::{Period, QueueName};

const COMMON: &str = "Common options";

#[derive(clap::Args)]
#[group(skip)]
pub struct CommonArgs {
    /// The spool [default: $XDG_STATE_HOME/spool, or ~/.local/state/spool]
    #[arg(long, global = true, env = "SPOOL_DIR", hide_env_values = true, help_heading = COMMON)]
    pub dir: Option<PathBuf>,
    /// The queue
    #[arg(long, short, global = true, value_name = "NAME", help_heading = COMMON)]
    #[arg(env = "SPOOL_QUEUE", hide_env_values = true)]
    pub queue: Option<QueueName>,
    /// The settings [default: DIR/spool.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE", help_heading = COMMON)]
    pub config: Option<PathBuf>,
    /// Print JSON, even on a terminal
    #[arg(long, global = true, conflicts_with = "table", help_heading = COMMON)]
    pub json: bool,
    /// Print tables, even in a pipe
    #[arg(long, global = true, help_heading = COMMON)]
    pub table: bool,
    /// Mention an outage, block or pause only in the run that first meets it
    #[arg(long, global = true, help_heading = COMMON)]
    pub quiet: bool,
    /// Append warnings and errors to this file
    #[arg(long, global = true, value_name = "FILE", help_heading = COMMON)]
    pub log_file: Option<PathBuf>,
    /// How long to wait for another process's lock
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", help_heading = COMMON)]
    pub lock_timeout: Period,
}

impl CommonArgs {
    pub fn style(&self) -> Style {
        if self.json {
            Style::Json
        } else if self.table {
            Style::Table
        } else {
            Style::Auto
        }
    }
}
