//! `spool alert`

use super::Context;
use super::console::{Console, Exit};
use crate::alert::{self, Alert};
use crate::config::{QueueName, Settings};
use crate::error::{Error, Result};
use crate::queue::Spool;

/// Try out the alert settings
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  spool alert test")]
pub enum Command {
    /// Send a trial alert by each means that the queue has
    #[command(
        after_help = "Examples:\n  spool alert test -q orders\n  spool alert test --all-queues"
    )]
    Test {
        /// Try every queue
        #[arg(long)]
        all_queues: bool,
    },
}

pub fn run(command: &Command, context: &Context) -> Result<()> {
    let Command::Test { all_queues } = command;
    let (spool, mut names) = context.queues_to_change(*all_queues)?;
    if names.is_empty() {
        names.push(QueueName::default());
    }
    let mut queues = Vec::new();
    for name in &names {
        let settings = spool.config.settings(name);
        if alert::channels(&settings).next().is_some() {
            alert::check_settings(&settings)?;
            queues.push(settings);
        }
    }
    if queues.is_empty() {
        return Err(Error::usage("no alert is set up")
            .hint("set alert_command, or alert_email and smtp_url, in spool.toml"));
    }
    for settings in &queues {
        send_trials(&spool, settings, &context.console);
    }
    Ok(())
}

fn send_trials(spool: &Spool, settings: &Settings, console: &Console) {
    let queue = settings.queue.as_str();
    for channel in alert::channels(settings) {
        let key = channel.key();
        let outcome = Alert::trial(spool, settings).send(channel, settings);
        let summary = serde_json::json!({ "queue": queue, "by": key, "sent": outcome.is_ok() });
        match outcome {
            Ok(()) => console.summary(&summary, &format!("{queue}: sent by {key}")),
            Err(why) => {
                console.summary(&summary, "");
                let error = Error::failed(format!("{queue}: {key} failed: {why}"));
                console.error(&error, Exit::Failed);
            }
        }
    }
}
