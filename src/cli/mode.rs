//! `spool mode`

use clap::builder::NonEmptyStringValueParser;

use super::Context;
use super::listing::unless_pipe_closed;
use super::table::{Fit, Screen, Table, counted};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Lane, Mode};
use crate::queue::Reporter;

/// Show or set what happens to new events
///
/// A source's mode wins over its queue's. No mode stops `spool forward`; `spool pause` does that.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool mode                            show the modes
  spool mode defer                      keep new events until `defer replay`
  spool mode discard --source test
  spool mode --source test --clear")]
pub struct Args {
    mode: Option<Mode>,
    /// Only for events with this source
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    source: Option<String>,
    /// Let the source follow its queue again
    #[arg(long, requires = "source", conflicts_with = "mode")]
    clear: bool,
    /// Act on every queue
    #[arg(long)]
    all_queues: bool,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    if args.mode.is_none() && !args.clear {
        return unless_pipe_closed(show(args.source.as_deref(), context));
    }
    let opener = context.opener()?;
    let mut names: Vec<QueueName> = context
        .queue
        .iter()
        .filter(|_| !args.all_queues)
        .cloned()
        .collect();
    if names.is_empty() {
        opener.create()?;
        names = context.queues_to_change(args.all_queues)?.1;
    }
    names.extend(names.is_empty().then(QueueName::default));
    for name in &names {
        let queue = opener.create_queue(name)?;
        let state = match &args.source {
            Some(source) => queue.set_source_mode(source, args.mode)?,
            None => queue.set_mode(args.mode.unwrap_or(Mode::Open))?,
        };
        let mode = args.mode.unwrap_or(state.mode);
        let whose = args
            .source
            .as_ref()
            .map(|source| format!("the source {source} in "))
            .unwrap_or_default();
        let summary =
            serde_json::json!({ "queue": name.as_str(), "source": args.source, "mode": mode });
        context
            .console
            .summary(&summary, &format!("the mode of {whose}{name} is {mode}"));
        if mode == Mode::Open && state.count(Lane::Deferred) > 0 {
            let left = state.count(Lane::Deferred);
            let command = context.command_for(name.as_str(), "defer replay");
            context.console.warn(&format!(
                "{name} still holds {}; `{command}` sends them on",
                counted(left, "deferred event")
            ));
        }
    }
    Ok(())
}

fn show(only_source: Option<&str>, context: &Context) -> Result<()> {
    context.queue.as_ref().map_or_else(
        || context.opener()?.create().map(drop),
        |name| context.opener()?.create_queue(name).map(drop),
    )?;
    let (spool, names) = context.queues_to_read()?;
    let mut rows = Vec::new();
    for name in &names {
        let (mode, mut sources) = match spool.queue(name)? {
            Some(queue) => (queue.snapshot()?.mode, queue.source_modes()?),
            None => (Mode::Open, Default::default()),
        };
        sources.retain(|source, _| only_source.is_none_or(|only| only == source));
        if !context.console.shows_tables() {
            context.console.write_json(
                &serde_json::json!({ "queue": name.as_str(), "mode": mode, "sources": sources }),
            )?;
        }
        let modes = [("(any)", mode)].into_iter().chain(
            sources
                .iter()
                .map(|(source, mode)| (source.as_str(), *mode)),
        );
        rows.extend(
            modes.map(|(source, mode)| {
                vec![name.as_str().into(), source.into(), mode.name().into()]
            }),
        );
    }
    if context.console.shows_tables() {
        let columns = [
            ("QUEUE", Fit::Left),
            ("SOURCE", Fit::Elastic),
            ("MODE", Fit::Left),
        ];
        context
            .console
            .write(Table::whole(Screen::of(&context.console), &columns, &rows).as_bytes())?;
    }
    Ok(())
}
