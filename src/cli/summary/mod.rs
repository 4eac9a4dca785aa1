//! `spool dlq summary`

mod advice;
mod grouping;
mod histogram;
mod rows;
mod sheet;
mod view;

use clap::builder::NonEmptyStringValueParser;

use self::grouping::Grouping;
use self::histogram::Histogram;
use super::Context;
use super::console::{Console, unless_pipe_closed};
use super::selection::{SelectionArgs, noun_for, warn_of_failures};
use super::sheet::Sheet;
use super::table::{Screen, counted};
use crate::error::Result;
use crate::event::{Lane, Record};
use crate::expr::Purpose;
use crate::queue::{FaultGroup, FaultGroups, Payloads, Reporter};

const LANES: &[Lane] = &[Lane::Dead];
/// The command that was typed, and the next prompt.
const PROMPT_ROWS: usize = 2;
/// Where the height is not known the table is whole, and the histogram has what it leaves of this.
const USUAL_HEIGHT: usize = 24;

#[derive(clap::Args)]
pub struct Args {
    /// Group by cause, by code, or by the value of a jq expression [default: cause, but code in JSON]
    #[arg(long, value_name = "cause|code|JQ", value_parser = NonEmptyStringValueParser::new())]
    by: Option<String>,
    /// Print CSV for a spreadsheet
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let sheet = args.csv.then(|| Sheet::new(console)).transpose()?;
    let is_for_person = args.csv || console.shows_tables();
    let usual = if is_for_person { "cause" } else { "code" };
    let mut grouping = Grouping::of(args.by.as_deref().unwrap_or(usual), console)?;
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
                let payloads = Payloads::of(&meta, picked.frame.payload);
                if let (Some(key), Some(fault)) = (key, meta.error) {
                    histogram.add(fault.at);
                    groups.add(queue, key, meta.id, fault, payloads);
                }
                Ok(Ok(()))
            })
        })?;
    console.end_progress();
    let groups = groups.largest_first();
    warn_of_ungrouped(&groups, &grouping, console);
    if let Some(sheet) = sheet {
        return unless_pipe_closed(console.write(&sheet::of(&groups, &grouping, &sheet)));
    }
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
    let rows = rows::across_queues(&groups);
    let mut advice = String::new();
    // After a selection, the advice's commands would reach letters that are not shown.
    if !args.selection.is_given_or_limited() {
        advice = advice::for_largest(&rows, &spool, screen, context);
    }
    let taken = PROMPT_ROWS + screen.rows_of(&advice);
    let room = console.height().map(|height| height.saturating_sub(taken));
    let mut text = view::table(&rows, &grouping, names.len(), screen, room);
    let room = room.unwrap_or(USUAL_HEIGHT.saturating_sub(taken));
    text += &histogram.draw(screen, room.saturating_sub(screen.rows_of(&text)));
    unless_pipe_closed(console.write((text + &advice).as_bytes()))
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
