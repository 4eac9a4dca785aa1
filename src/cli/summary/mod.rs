//! `spool dlq summary`

mod advice;
mod grouping;
mod histogram;
mod view;

use clap::builder::NonEmptyStringValueParser;

use self::grouping::Grouping;
use self::histogram::Histogram;
use super::Context;
use super::console::{Console, unless_pipe_closed};
use super::selection::{SelectionArgs, noun_for, warn_of_failures};
use super::table::{Screen, counted};
use crate::error::Result;
use crate::event::{Lane, Record};
use crate::expr::Purpose;
use crate::queue::{FaultGroup, FaultGroups, Reporter};

const LANES: &[Lane] = &[Lane::Dead];

#[derive(clap::Args)]
pub struct Args {
    /// Group by cause, by code, or by the value of a jq expression [default: cause in a table, code in JSON]
    #[arg(long, value_name = "cause|code|JQ", value_parser = NonEmptyStringValueParser::new())]
    by: Option<String>,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let mut grouping = Grouping::of(args.by.as_deref(), console)?;
    let (spool, names) = context.queues_to_read()?;
    let mut groups = FaultGroups::default();
    let mut histogram = Histogram::default();
    let mut progress = console.byte_progress("reading", spool.bytes_in(&names, LANES)?);
    args.selection
        .each_pass(console, noun_for(LANES), Purpose::Search, |selection| {
            let has_read = |bytes| progress.add_bytes(bytes);
            spool.select(&names, LANES, selection, has_read, |queue, mut picked| {
                let meta = match picked.meta() {
                    Ok(meta) => meta,
                    Err(damage) => return Ok(Err(damage)),
                };
                let queue = queue.name().as_str();
                let key = grouping.key_of(Record {
                    queue,
                    lane: Lane::Dead,
                    meta: &meta,
                    payload: picked.frame.payload,
                })?;
                if let (Some(key), Some(fault)) = (key, meta.error) {
                    histogram.add(fault.at);
                    groups.add(queue, key, meta.id, fault);
                }
                Ok(Ok(()))
            })
        })?;
    console.end_progress();
    let groups = groups.largest_first();
    warn_of_ungrouped(&groups, &grouping, console);
    if !console.shows_tables() {
        let written = groups
            .iter()
            .try_for_each(|group| console.write_json(group));
        return unless_pipe_closed(written);
    }
    if groups.is_empty() {
        return unless_pipe_closed(console.write(b"no dead letters\n"));
    }
    let screen = Screen::of(console);
    let mut text = view::table(&groups, &grouping, names.len(), screen);
    text += &format!("\n{}", histogram.draw(screen));
    // After a selection, the advice's commands would reach letters that are not shown.
    if !args.selection.is_given_or_limited() {
        text += &advice::for_largest(&groups, screen, context);
    }
    unless_pipe_closed(console.write(text.as_bytes()))
}

fn warn_of_ungrouped(groups: &[FaultGroup], grouping: &Grouping, console: &Console) {
    if let Grouping::Value(evaluator) = grouping
        && let Some(failures) = &evaluator.failures
    {
        warn_of_failures("--by", failures, "counted as null", console);
    }
    let overflows = groups.iter().filter(|group| group.overflow);
    let ungrouped = overflows.map(|group| group.count).sum();
    if ungrouped > 0 {
        let letters = counted(ungrouped, "letter");
        console.warn(&format!(
            "there are too many groups, so {letters} are counted together; \
             narrow the selection, or group by less"
        ));
    }
}
