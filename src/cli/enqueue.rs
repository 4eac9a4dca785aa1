//! `spool enqueue`

use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::Context;
use super::console::{Console, Exit, Progress};
use super::selection::parse_label;
use super::table::{counted, number};
use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::event::{Format, Labels, MAX_LABEL_BYTES, Mode, SOURCE_LABEL};
use crate::queue::{NewEvents, Receipt, Reporter};
use crate::source::stream::{self, Chunk, InputPosition, ReadOptions, Reader, Source};
use crate::source::{Ingest, IngestResult};

/// Store events, from files, -d or stdin
///
/// Exit code 0 or 65 means that every event is on the disk and survives a power cut. Events are committed as they
/// arrive, so a pipe may stay open. Input that is not valid JSON becomes a dead letter.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool enqueue -d '{\"order\": 7}'
  spool enqueue -q orders --source erp orders.jsonl
  spool enqueue --split-arrays export.json
  tail -n 0 -F app.log | spool enqueue --format lines")]
pub struct Args {
    /// Files to read; - is stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read this text
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    data: Vec<OsString>,
    /// What counts as one event
    #[arg(long, default_value = "json")]
    format: Format,
    /// Make each element of a top-level array an event
    #[arg(long)]
    split_arrays: bool,
    /// Label the events; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Short for --label source=NAME
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    source: Option<String>,
    /// The next one replaces it: if it is rejected, discard it
    #[arg(long)]
    periodic: bool,
    /// Print each event's id, once it is on the disk
    #[arg(long)]
    print_ids: bool,
    /// Pass over this many lines, which an earlier run stored
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    skip_lines: u64,
    /// Then pass over this many events, where that run stopped inside a line
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    skip_events: u64,
}

#[derive(Default, Serialize)]
struct Summary {
    enqueued: u64,
    deferred: u64,
    discarded: u64,
    dead: u64,
    stored_lines: u64,
    /// How many events of the next line are stored as well.
    #[serde(skip_serializing_if = "is_zero")]
    stored_events: u64,
    /// How many of the dead are in the fallback spool.
    #[serde(skip_serializing_if = "is_zero")]
    not_committed: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Summary {
    fn is_empty(&self) -> bool {
        self.enqueued + self.deferred + self.discarded + self.dead == 0
    }

    /// Counts what became of a chunk's events. `kept` includes those in the fallback spool.
    fn add(&mut self, receipt: &Receipt, kept: usize) {
        let live = (receipt.taken - receipt.dead) as u64;
        match receipt.mode {
            Mode::Defer => self.deferred += live,
            Mode::Discard => self.discarded += live,
            Mode::Open | Mode::Reject => self.enqueued += live,
        }
        let diverted = (kept - receipt.taken) as u64;
        self.dead += receipt.dead as u64 + diverted;
        self.not_committed += diverted;
    }

    fn in_words(&self, queue: &QueueName) -> String {
        let mut words = format!("enqueued {} in {queue}", counted(self.enqueued, "event"));
        let others = [
            (self.deferred, "deferred"),
            (self.discarded, "discarded"),
            (self.dead, "dead"),
        ];
        for (count, what) in others {
            if count > 0 {
                words += &format!(", {} {what}", number(count));
            }
        }
        words
    }
}

impl Args {
    fn labels(&self) -> Result<Labels> {
        let mut labels: Labels = self.label.iter().cloned().collect();
        if let Some(source) = &self.source {
            labels.insert(SOURCE_LABEL.to_owned(), source.clone());
        }
        let sizes = labels.iter().map(|(name, value)| name.len() + value.len());
        if sizes.sum::<usize>() > MAX_LABEL_BYTES {
            return Err(Error::usage("the labels come to more than 16 KiB")
                .hint("put long values in the payload"));
        }
        Ok(labels)
    }

    /// The inputs, and their total size if it is known. A wrong name is found here, before anything
    /// is stored.
    fn sources(&self, console: &Console) -> Result<(Vec<Source>, Option<u64>)> {
        let mut paths: Vec<&Path> = self.files.iter().map(PathBuf::as_path).collect();
        if self.files.is_empty() && self.data.is_empty() {
            paths.push(Path::new("-"));
            if console.stdin.is_terminal() {
                console.say("reading events from the terminal; Ctrl-D ends them");
            }
        }
        let mut sources = Vec::new();
        let mut total_bytes = Some(0);
        for path in paths {
            let (source, metadata) = examine(path, console)
                .map_err(|cause| Error::io("read", path, cause).with_kind(Kind::Usage))?;
            sources.push(source);
            total_bytes = match total_bytes {
                Some(total) if metadata.is_file() => Some(total + metadata.len()),
                _ => None,
            };
        }
        for text in &self.data {
            let bytes = text.as_encoded_bytes().to_vec();
            sources.push(Source::Bytes { name: "-d", bytes });
        }
        Ok((sources, total_bytes))
    }
}

fn examine(path: &Path, console: &Console) -> io::Result<(Source, Metadata)> {
    let (source, metadata) = if path == Path::new("-") {
        let stdin = console.stdin.try_clone()?;
        (Source::Stdin(stdin), console.stdin.metadata()?)
    } else {
        (Source::File(path.to_owned()), path.metadata()?)
    };
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok((source, metadata))
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    if args.split_arrays && args.format != Format::Json {
        return Err(Error::usage("--split-arrays goes only with --format json"));
    }
    let console = &context.console;
    let labels = args.labels()?;
    let (sources, total_bytes) = args.sources(console)?;
    let queue = context.queue.clone().unwrap_or_default();
    let ingest = Ingest::open(&context.opener()?, &queue)?;
    let options = ReadOptions {
        format: args.format,
        splits_arrays: args.split_arrays,
        labels: labels.clone(),
        periodic: args.periodic,
        max_event_bytes: ingest.settings.max_event_size(),
        skip: InputPosition {
            lines: args.skip_lines,
            events: args.skip_events,
        },
    };
    let progress = match total_bytes {
        Some(total) => console.byte_progress("storing", total),
        None => Progress::default(),
    };
    let mut run = Run {
        console,
        ingest,
        source: labels.get(SOURCE_LABEL).map(String::as_str),
        prints_ids: args.print_ids,
        progress,
        stored: options.skip,
        summary: Summary::default(),
        is_one_array: false,
    };
    let outcome = run.store_all(Reader::new(sources, options));
    run.finish(outcome, args)
}

struct Run<'a> {
    console: &'a Console,
    ingest: Ingest,
    source: Option<&'a str>,
    prints_ids: bool,
    progress: Progress,
    /// How much of the input is on the disk.
    stored: InputPosition,
    summary: Summary,
    /// Whether all that has been stored is one event, which is a JSON array.
    is_one_array: bool,
}

impl Run<'_> {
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
        let IngestResult { receipt, diverted } = self.ingest.accept(&mut [events]).remove(0);
        let kept = match diverted {
            Some(_) => chunk.frames.len(),
            None => receipt.taken,
        };
        if kept == chunk.frames.len() {
            self.stored = chunk.end;
        } else if kept > 0 {
            self.stored = chunk.marks[kept - 1];
        }
        self.console.mute_log(receipt.mode != Mode::Open);
        for problem in chunk.problems.iter().take(receipt.dead) {
            self.console.warn(problem);
        }
        if let Some(cause) = diverted
            && self.summary.not_committed == 0
        {
            self.console.warn(&format!(
                "{cause}; what cannot be committed goes to fallback_dir, as dead letters"
            ));
        }
        self.is_one_array = self.summary.is_empty() && chunk.is_one_array();
        self.summary.add(&receipt, kept);
        if self.prints_ids && receipt.mode != Mode::Discard {
            self.print_ids(chunk, kept)?;
        }
        match receipt.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(()),
        }
    }

    fn print_ids(&self, chunk: &Chunk, count: usize) -> Result<()> {
        let mut lines = String::new();
        for index in 0..count {
            lines += &format!("{}\n", chunk.frames.id(index));
        }
        // Unlike a listing, this has failed if its reader has gone.
        let written = self.console.write(lines.as_bytes());
        written.map_err(|error| error.with_kind(Kind::Failed))
    }

    fn finish(mut self, outcome: Result<()>, args: &Args) -> Result<()> {
        self.summary.stored_lines = self.stored.lines;
        self.summary.stored_events = self.stored.events;
        let mut words = String::new();
        if outcome.is_ok() || self.stored.lines > 0 {
            words = self.summary.in_words(&self.ingest.settings.queue);
        }
        if self.is_one_array && outcome.is_ok() && !args.split_arrays {
            words += "; it is a whole array, and --split-arrays would make each element an event";
        }
        self.console.summary(&self.summary, &words);
        if self.summary.dead > 0 {
            self.console.raise(Exit::WithLosses);
        }
        self.ingest.finish();
        outcome.map_err(|mut error| {
            let advice = how_to_resume(self.stored, args.format, error.kind);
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
