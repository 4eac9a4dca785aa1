//! `spool alert`

use super::Context;
use super::console::Exit;
use crate::alert::{self, Alert};
use crate::config::{QueueName, Settings};
use crate::error::{Error, Result};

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

pub fn run(Command::Test { all_queues }: &Command, context: &Context) -> Result<()> {
    let (spool, mut names) = context.queues_to_change(*all_queues)?;
    names.extend(names.is_empty().then(QueueName::default));
    let mut queues: Vec<Settings> = names
        .iter()
        .map(|name| spool.config.settings(name))
        .collect();
    queues.retain(|settings| alert::channels(settings).next().is_some());
    if queues.is_empty() {
        return Err(Error::usage("no alert is set up")
            .hint("set alert_command, or alert_email and smtp_url, in spool.toml"));
    }
    queues.iter().try_for_each(alert::check_settings)?;
    for settings in &queues {
        for channel in alert::channels(settings) {
            let queue = settings.queue.as_str();
            let key = channel.key();
            let outcome = Alert::trial(&spool, settings).send(channel, settings);
            let words = if outcome.is_ok() {
                format!("{queue}: sent by {key}")
            } else {
                String::new()
            };
            context.console.summary(
                &serde_json::json!({ "queue": queue, "by": key, "sent": outcome.is_ok() }),
                &words,
            );
            if let Err(why) = outcome {
                context.console.error(
                    &Error::failed(format!("{queue}: {key} failed: {why}")),
                    Exit::Failed,
                );
            }
        }
    }
    Ok(())
}
