//! `spool mode`

use clap::builder::NonEmptyStringValueParser;

use super::Context;
use super::console::unless_pipe_closed;
use super::table::{Cell, Fit, Screen, TextTable, counted};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Lane, Mode};
use crate::queue::{Queue, Reporter, SourceModes};

const COLUMNS: [(&str, Fit); 3] = [
    ("QUEUE", Fit::Left),
    ("SOURCE", Fit::Elastic),
    ("MODE", Fit::Left),
];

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
    let mut names = match &context.queue {
        Some(name) if !args.all_queues => vec![name.clone()],
        _ => {
            opener.create()?;
            context.queues_to_change(args.all_queues)?.1
        }
    };
    if names.is_empty() {
        names.push(QueueName::default());
    }
    for name in &names {
        set(&opener.create_queue(name)?, args, context)?;
    }
    Ok(())
}

fn set(queue: &Queue, args: &Args, context: &Context) -> Result<()> {
    let name = queue.name().as_str();
    let state = match &args.source {
        Some(source) => queue.set_source_mode(source, args.mode)?,
        None => queue.set_mode(args.mode.unwrap_or(Mode::Open))?,
    };
    let mode = args.mode.unwrap_or(state.mode);
    let words = match &args.source {
        Some(source) => format!("the mode of the source {source} in {name} is {mode}"),
        None => format!("the mode of {name} is {mode}"),
    };
    let summary = serde_json::json!({ "queue": name, "source": args.source, "mode": mode });
    context.console.summary(&summary, &words);
    let deferred = state.count(Lane::Deferred);
    if mode == Mode::Open && deferred > 0 {
        let events = counted(deferred, "deferred event");
        let command = context.command_for(name, "defer replay");
        let warning = format!("{name} still holds {events}; `{command}` sends them on");
        context.console.warn(&warning);
    }
    Ok(())
}

fn show(only_source: Option<&str>, context: &Context) -> Result<()> {
    let console = &context.console;
    let opener = context.opener()?;
    if let Some(name) = &context.queue {
        opener.create_queue(name)?;
    } else {
        opener.create()?;
    }
    let (spool, names) = context.queues_to_read()?;
    let mut rows = Vec::new();
    for name in &names {
        let mut mode = Mode::Open;
        let mut sources = SourceModes::new();
        if let Some(queue) = spool.queue(name)? {
            mode = queue.snapshot()?.mode;
            sources = queue.source_modes()?;
        }
        if let Some(only) = only_source {
            sources.retain(|source, _| source == only);
        }
        let name = name.as_str();
        if !console.shows_tables() {
            let line = serde_json::json!({ "queue": name, "mode": mode, "sources": sources });
            console.write_json(&line)?;
            continue;
        }
        rows.push(vec![
            name.into(),
            Cell::from("(any)").unused_if(true),
            mode.name().into(),
        ]);
        for (source, mode) in sources {
            rows.push(vec![name.into(), source.into(), mode.name().into()]);
        }
    }
    if console.shows_tables() {
        let table = TextTable::whole(Screen::of(console), &COLUMNS, &rows);
        console.write(table.as_bytes())?;
    }
    Ok(())
}
