//! `spool enqueue`

use std::ffi::OsString;
use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::Context;
use super::console::{Console, Exit, Progress};
use super::selection::parse_label;
use super::table::{counted, number};
use crate::error::{Error, Kind, Result};
use crate::event::{Format, Labels, MAX_LABEL_BYTES, Mode, SOURCE_LABEL};
use crate::queue::{NewEvents, Reporter};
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
  tail -F app.log | spool enqueue --format lines")]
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
    /// Events of the line after those that are stored too.
    #[serde(skip_serializing_if = "is_zero")]
    stored_events: u64,
    /// Those of the dead that are in the fallback spool.
    #[serde(skip_serializing_if = "is_zero")]
    not_committed: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Args {
    fn labels(&self) -> Result<Labels> {
        let source = self
            .source
            .clone()
            .map(|source| (SOURCE_LABEL.to_owned(), source));
        let labels: Labels = self.label.iter().cloned().chain(source).collect();
        if labels
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum::<usize>()
            > MAX_LABEL_BYTES
        {
            return Err(Error::usage("the labels come to more than 16 KiB")
                .hint("put long values in the payload"));
        }
        Ok(labels)
    }

    /// The inputs, and their total size if it is known. A wrong name is found before anything is stored.
    fn sources(&self, console: &Console) -> Result<(Vec<Source>, Option<u64>)> {
        let only_stdin: Option<PathBuf> =
            (self.files.is_empty() && self.data.is_empty()).then(|| "-".into());
        let mut sources = Vec::new();
        let mut total = Some(0);
        for path in self.files.iter().chain(&only_stdin) {
            let unreadable =
                |cause: std::io::Error| Error::io("read", path, cause).with_kind(Kind::Usage);
            let (source, about) = match path == Path::new("-") {
                true => (
                    Source::Stdin(console.stdin.try_clone().map_err(unreadable)?),
                    console.stdin.metadata(),
                ),
                false => (Source::File(path.clone()), path.metadata()),
            };
            let about = about.map_err(unreadable)?;
            if about.is_dir() {
                return Err(unreadable(std::io::ErrorKind::IsADirectory.into()));
            }
            total = total
                .filter(|_| about.is_file())
                .map(|total| total + about.len());
            sources.push(source);
        }
        if only_stdin.is_some() && console.stdin.is_terminal() {
            console.say("reading events from the terminal; Ctrl-D ends them");
        }
        sources.extend(self.data.iter().map(|text| Source::Bytes {
            name: "-d",
            bytes: text.clone().into_vec(),
        }));
        Ok((sources, total))
    }
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    if args.split_arrays && args.format != Format::Json {
        return Err(Error::usage("--split-arrays goes only with --format json"));
    }
    let console = &context.console;
    let (labels, (sources, total_bytes)) = (args.labels()?, args.sources(console)?);
    let ingest = Ingest::open(
        &context.opener()?,
        &context.queue.clone().unwrap_or_default(),
    )?;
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
    let mut run = Run {
        console,
        ingest,
        source: labels.get(SOURCE_LABEL).map(String::as_str),
        prints_ids: args.print_ids,
        progress: total_bytes
            .map(|total| console.progress("storing", Some(total), true))
            .unwrap_or_default(),
        stored: options.skip,
        summary: Summary::default(),
    };
    let mut outcome = run.ingest.check_mode(run.source);
    if outcome.is_ok() {
        stream::read_ahead(Reader::new(sources, options), |chunk| {
            outcome = run.store(chunk).and(chunk.ending.take().unwrap_or(Ok(())));
            if outcome.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
    }
    run.finish(outcome, args.format)
}

struct Run<'a> {
    console: &'a Console,
    ingest: Ingest,
    source: Option<&'a str>,
    prints_ids: bool,
    progress: Progress,
    stored: InputPosition,
    summary: Summary,
}

impl Run<'_> {
    fn store(&mut self, chunk: &mut Chunk) -> Result<()> {
        self.progress.add(chunk.input_bytes);
        if chunk.frames.is_empty() {
            self.stored = chunk.end;
            return Ok(());
        }
        let offer = NewEvents {
            frames: &mut chunk.frames,
            source: self.source,
            is_indivisible: false,
            obeys_mode: true,
        };
        let IngestResult { receipt, diverted } = self.ingest.accept(&mut [offer]).remove(0);
        self.console.mute_log(receipt.mode != Mode::Open);
        let kept = if diverted.is_some() {
            chunk.frames.len()
        } else {
            receipt.taken
        };
        self.stored = if kept == chunk.frames.len() {
            chunk.end
        } else {
            chunk.marks[..kept].last().copied().unwrap_or(self.stored)
        };
        *match receipt.mode {
            Mode::Defer => &mut self.summary.deferred,
            Mode::Discard => &mut self.summary.discarded,
            Mode::Open | Mode::Reject => &mut self.summary.enqueued,
        } += (receipt.taken - receipt.dead) as u64;
        self.summary.dead += (receipt.dead + kept - receipt.taken) as u64;
        chunk
            .problems
            .iter()
            .take(receipt.dead)
            .for_each(|problem| self.console.warn(problem));
        if let Some(cause) = diverted.filter(|_| self.summary.not_committed == 0) {
            self.console.warn(&format!(
                "{cause}; what cannot be committed goes to fallback_dir, as dead letters"
            ));
        }
        self.summary.not_committed += (kept - receipt.taken) as u64;
        if self.prints_ids && receipt.mode != Mode::Discard {
            let ids: String = (0..kept)
                .map(|n| format!("{}\n", chunk.frames.id(n)))
                .collect();
            self.console
                .write(ids.as_bytes())
                .map_err(|error| error.with_kind(Kind::Failed))?;
        }
        receipt.refusal.map_or(Ok(()), Err)
    }

    fn finish(mut self, outcome: Result<()>, format: Format) -> Result<()> {
        let InputPosition { lines, events } = self.stored;
        self.summary.stored_lines = lines;
        self.summary.stored_events = events;
        let Summary {
            enqueued,
            deferred,
            discarded,
            dead,
            ..
        } = self.summary;
        let others = [
            (deferred, "deferred"),
            (discarded, "discarded"),
            (dead, "dead"),
        ]
        .into_iter()
        .filter(|other| other.0 > 0);
        let first = format!(
            "enqueued {} in {}",
            counted(enqueued, "event"),
            self.ingest.settings.queue
        );
        let words = others.fold(first, |words, (count, what)| {
            format!("{words}, {} {what}", number(count))
        });
        self.console.summary(
            &self.summary,
            if outcome.is_ok() || lines > 0 {
                &words
            } else {
                ""
            },
        );
        if dead > 0 {
            self.console.raise(Exit::WithLosses);
        }
        self.ingest.finish();
        outcome.map_err(|error| {
            let unit = if format == Format::Raw { "file" } else { "line" };
            let resume = match (lines, events) {
                (0, 0) if error.kind == Kind::UnknownOutcome => "no input is known to be stored".to_owned(),
                (0, 0) => "none of the input was stored".to_owned(),
                (_, 0) => format!("the input is stored up to {unit} {lines}, so resume with --skip-lines {lines}"),
                _ => format!(
                    "the input is stored up to {unit} {lines} and {} after it, so resume with --skip-lines {lines} --skip-events {events}",
                    counted(events, "event")
                ),
            };
            Error { message: format!("{error}; {resume}"), ..error }
        })
    }
}
