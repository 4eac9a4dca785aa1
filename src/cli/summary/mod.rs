//! `spool dlq summary`

mod advice;
mod histogram;
mod view;

use clap::builder::NonEmptyStringValueParser;

use self::histogram::Histogram;
use super::Context;
use super::console::{Console, unless_pipe_closed};
use super::selection::{SelectionArgs, noun_for, warn_of_failures, warn_of_slip};
use super::table::{Screen, counted};
use crate::error::Result;
use crate::event::{Lane, MAX_MESSAGE_BYTES, Record};
use crate::expr::{Evaluator, Expression, Purpose};
use crate::queue::{FaultGroup, FaultGroups, GroupKey, Reporter};

const LANES: &[Lane] = &[Lane::Dead];

#[derive(clap::Args)]
pub struct Args {
    /// Group by cause, by code, or by the value of a jq expression [default: cause in a table, code in JSON]
    #[arg(long, value_name = "cause|code|JQ", value_parser = NonEmptyStringValueParser::new())]
    by: Option<String>,
    #[command(flatten)]
    selection: SelectionArgs,
}

enum Grouping {
    Code,
    Cause,
    Value(Evaluator),
}

impl Grouping {
    fn of(args: &Args, console: &Console) -> Result<Self> {
        Ok(match args.by.as_deref() {
            Some("code") => Self::Code,
            Some("cause") => Self::Cause,
            None if console.shows_tables() => Self::Cause,
            None => Self::Code,
            Some(code) => {
                let hint = "write cause, code, or a jq expression like .labels.source";
                let expression = Expression::compile(code, Purpose::Display);
                let expression = expression.map_err(|error| error.context("--by").hint(hint))?;
                warn_of_slip("--by", code, Purpose::Display, console);
                Self::Value(Evaluator::new(expression))
            }
        })
    }

    /// `None` for a record that has no error.
    fn key_of(&mut self, record: Record<'_>) -> Result<Option<GroupKey>> {
        let Some(fault) = &record.meta.error else {
            return Ok(None);
        };
        Ok(Some(match self {
            Self::Code => GroupKey::code(fault),
            Self::Cause => GroupKey::cause(fault),
            Self::Value(evaluator) => GroupKey::Value(value_of(evaluator, record)?),
        }))
    }
}

/// The JSON of a record's value, or `null` if the expression fails on it.
fn value_of(evaluator: &mut Evaluator, record: Record<'_>) -> Result<String> {
    let json = evaluator.json(record);
    evaluator.check_limits("--by")?;
    match json {
        Some(json) if json.len() <= MAX_MESSAGE_BYTES => {
            return Ok(String::from_utf8_lossy(&json).into_owned());
        }
        Some(_) => {
            evaluator.count_failure(record.meta.id, "its value is longer than 4 KiB".to_owned())
        }
        None => {}
    }
    Ok("null".to_owned())
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let mut grouping = Grouping::of(args, console)?;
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
