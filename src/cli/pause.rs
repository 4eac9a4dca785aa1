//! `spool pause` and `spool resume`

use super::Context;
use crate::error::Result;
use crate::queue::Reporter;

/// Stop forwarding until `spool resume`
///
/// A running forwarder finishes its request and waits. New events are still stored.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  spool pause -q orders\n  spool pause --all-queues")]
pub struct PauseArgs {
    /// Act on every queue
    #[arg(long)]
    all_queues: bool,
}

/// Let a paused queue be forwarded again
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  spool resume -q orders\n  spool resume --all-queues")]
pub struct ResumeArgs {
    /// Act on every queue
    #[arg(long)]
    all_queues: bool,
}

pub fn pause(args: &PauseArgs, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_change(args.all_queues)?;
    for name in &names {
        spool.ensure_queue(name)?.set_paused(true)?;
        let summary = serde_json::json!({ "queue": name.as_str(), "paused": true });
        let words = format!("{name} is paused");
        context.console.summary(&summary, &words);
    }
    Ok(())
}

pub fn resume(args: &ResumeArgs, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_change(args.all_queues)?;
    for name in &names {
        let queue = spool.ensure_queue(name)?;
        let was_running = queue.snapshot().is_ok_and(|state| !state.paused);
        let state = queue.set_paused(false)?;
        let summary = serde_json::json!({ "queue": name.as_str(), "paused": false });
        let words = if was_running {
            format!("{name} was not paused")
        } else {
            format!("{name} is no longer paused")
        };
        context.console.summary(&summary, &words);
        if let Some((id, _)) = state.blocked_by {
            context.console.warn(&format!(
                "{name} is still blocked by the dead letter {id}: replay or purge it"
            ));
        }
    }
    Ok(())
}
