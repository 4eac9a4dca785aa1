//! `spool enqueue`

mod inputs;

use std::ops::ControlFlow;

use self::inputs::Inputs;
use super::Context;
use super::console::{Console, Progress};
use super::input::InputArgs;
use super::table::counted;
use super::tally::IntakeCounter;
use crate::config::setting;
use crate::error::{Error, Kind, Result};
use crate::event::{Format, SOURCE_LABEL};
use crate::queue::NewEvents;
use crate::source::Ingest;
use crate::source::stream::{self, Chunk, InputPosition, ReadOptions, Reader, Source};

/// Store events, from files, -d or stdin
///
/// Exit code 0 or 65 means that every event is on the disk and survives a power cut. Events are committed as they
/// arrive, so a pipe may stay open. Input that is not valid becomes a dead letter. gzip and zstd are read as they are.
/// For a log file, use `spool tail`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool enqueue -d '{\"order\": 7}'
  spool enqueue -q orders --source erp orders.jsonl
  spool enqueue --split-arrays export.json
  spool enqueue --encoding windows-1252 orders.csv.gz
  journalctl -f -o json | spool enqueue")]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    input: InputArgs,
    /// Pass over this many lines, which an earlier run stored
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    skip_lines: u64,
    /// Then pass over this many events, where that run stopped inside a line
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    skip_events: u64,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let mut options = args.input.read_options(&args.inputs.names())?;
    options.skip = InputPosition {
        lines: args.skip_lines,
        events: args.skip_events,
    };
    let (sources, total_bytes) = args.inputs.sources(console)?;
    if options.file_label.is_some() && !sources.iter().any(|it| matches!(it, Source::File(_))) {
        return Err(Error::usage("--file-label goes only with files"));
    }
    let ingest = args.input.open_queue(context, &mut options)?;
    let may_have_key_of_labels =
        ingest.settings.has(&setting::DEDUP_KEY) && !options.labels.is_empty();
    options.numbers_parts = may_have_key_of_labels || options.file_label.is_some();
    let progress = match total_bytes {
        Some(total) => console.byte_progress("storing", total),
        None => Progress::default(),
    };
    let mut run = Enqueuing {
        console,
        tally: IntakeCounter::new(console, args.input.print_ids, &ingest.settings),
        ingest,
        source: options.labels.get(SOURCE_LABEL).map(String::as_str),
        progress,
        stored: options.skip,
        is_one_array: false,
    };
    let outcome = run.store_all(Reader::new(sources, options.clone()));
    run.finish(outcome, &options)
}

struct Enqueuing<'a> {
    console: &'a Console,
    ingest: Ingest,
    source: Option<&'a str>,
    progress: Progress,
    /// How much of the input is on the disk.
    stored: InputPosition,
    tally: IntakeCounter<'a>,
    /// Whether all that has been stored is one event, which is a JSON array.
    is_one_array: bool,
}

impl Enqueuing<'_> {
    fn store_all(&mut self, reader: Reader) -> Result<()> {
        self.ingest.check_mode(self.source)?;
        let mut outcome = Ok(());
        stream::read_ahead(reader, |chunk| {
            outcome = self.store(chunk);
            if outcome.is_ok()
                && let Some(ending) = chunk.ending.take()
            {
                outcome = ending;
            }
            match outcome {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        });
        outcome
    }

    fn store(&mut self, chunk: &mut Chunk) -> Result<()> {
        self.progress.add(chunk.input_bytes);
        if chunk.frames.is_empty() {
            self.stored = chunk.end;
            return Ok(());
        }
        let events = NewEvents {
            frames: &mut chunk.frames,
            source: self.source,
            is_indivisible: false,
            obeys_mode: true,
        };
        let result = self.ingest.accept(&mut [events]).remove(0);
        let kept = match result.diverted {
            Some(_) => chunk.frames.len(),
            None => result.receipt.taken,
        };
        if kept == chunk.frames.len() {
            self.stored = chunk.end;
        } else if kept > 0 {
            self.stored = chunk.marks[kept - 1];
        }
        self.is_one_array = result.receipt.prepared.is_none()
            && self.tally.summary.is_empty()
            && chunk.is_one_array();
        self.tally.add(chunk, &result, kept)?;
        match result.receipt.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(()),
        }
    }

    fn finish(mut self, outcome: Result<()>, options: &ReadOptions) -> Result<()> {
        let summary = &mut self.tally.summary;
        summary.stored_lines = Some(self.stored.lines);
        summary.stored_events = self.stored.events;
        let mut words = String::new();
        if outcome.is_ok() || self.stored.lines > 0 {
            words = summary.in_words(&self.ingest.settings.queue);
        }
        if self.is_one_array && outcome.is_ok() && !options.splits_arrays {
            words += "; it is a whole array, and --split-arrays would make each element an event";
        }
        self.console.summary(summary, &words);
        self.ingest.finish();
        if outcome.is_ok() && self.stored.lines < options.skip.lines {
            let message = format!(
                "the input ends before --skip-lines {}, so none of it was stored",
                options.skip.lines
            );
            let hint = "give the same input as before, or leave out --skip-lines for another";
            return Err(Error::usage(message).hint(hint));
        }
        outcome.map_err(|mut error| {
            let advice = how_to_resume(self.stored, options.format, error.kind);
            error.message += &format!("; {advice}");
            error
        })
    }
}

fn how_to_resume(stored: InputPosition, format: Format, failure: Kind) -> String {
    let InputPosition { lines, events } = stored;
    let unit = match format {
        Format::Raw => "file",
        Format::Json | Format::Lines => "line",
    };
    match (lines, events) {
        (0, 0) if failure == Kind::UnknownOutcome => "no input is known to be stored".to_owned(),
        (0, 0) => "none of the input was stored".to_owned(),
        (_, 0) => {
            format!("the input is stored up to {unit} {lines}, so resume with --skip-lines {lines}")
        }
        _ => format!(
            "the input is stored up to {unit} {lines} and {} after it, \
             so resume with --skip-lines {lines} --skip-events {events}",
            counted(events, "event")
        ),
    }
}
