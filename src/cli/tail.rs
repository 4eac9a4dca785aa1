//! `spool tail`

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Context;
use super::console::{Console, Exit};
use super::input::InputArgs;
use super::tally::IntakeCounter;
use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::event::{Format, SOURCE_LABEL};
use crate::queue::{Receipt, Reporter, Spool};
use crate::source::stream::Chunk;
use crate::source::tail::{Backlog, Look, Loss, Observer, Origin, Pattern, Tail, with_hint};
use crate::source::{Ingest, IngestResult};
use crate::sys::signals;

const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// A look that stores nothing is followed by a pause of this many times its length.
const IDLE_FACTOR: u32 = 50;

/// Store what log files have gained since the last run
///
/// The position in each file is committed with its events, so each line is stored exactly once through any crash.
/// Rotation by rename, by copytruncate and with compression is followed. Quote a glob,
/// so that it is expanded at each look.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool tail '/var/log/app/events.jsonl*'
  spool tail -q nginx --format lines --follow --from end '/var/log/nginx/access.log*'
  spool tail --format lines --multiline '^\\d{4}-' 'server.log*'")]
pub struct Args {
    /// Files, or quoted globs
    #[arg(value_name = "FILE", required = true)]
    files: Vec<String>,
    /// Keep running, and store lines as they are written
    #[arg(long, short)]
    follow: bool,
    /// Where a first run begins
    #[arg(long, default_value = "start")]
    from: Origin,
    #[command(flatten)]
    input: InputArgs,
    /// Give up whatever is not stored of one file's first N lines
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    skip_lines: Option<u64>,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let mut options = args.input.read_options(&args.files)?;
    if options.format == Format::Raw {
        return Err(Error::usage("--format raw has no lines to follow")
            .hint("`spool enqueue --format raw` stores a whole file"));
    }
    if let Some(lines) = args.skip_lines {
        if args.files.len() > 1 || Pattern::is_glob(&args.files[0]) {
            return Err(Error::usage("--skip-lines takes the name of one file"));
        }
        options.skip.lines = lines;
    }
    let patterns = args.files.iter().map(|file| Pattern::from_argument(file));
    let patterns = patterns.collect::<Result<Vec<_>>>()?;
    let mut ingest = args.input.open_queue(context, &mut options)?;
    options.check_dedup_key(&ingest.settings)?;
    if !args.follow {
        ingest.check_mode(options.labels.get(SOURCE_LABEL).map(String::as_str))?;
    }
    let mut tail = Tail::new(&mut ingest, patterns.clone(), args.from, options)?;
    let known = tail.known_patterns();
    for (file, pattern) in args.files.iter().zip(&patterns) {
        check_name(file, args.follow || known.contains(pattern))?;
    }
    let mut report = Report {
        console,
        tally: IntakeCounter::new(console, args.input.print_ids, &tail.destination.settings),
        has_stored: false,
    };
    let outcome = match args.follow {
        true => follow(&mut tail, &mut report),
        false => tail.look(&mut report).map(|look| report.end_with(&look)),
    };
    let summary = &report.tally.summary;
    console.summary(summary, &summary.in_words(&tail.destination.settings.queue));
    tail.destination.finish();
    outcome
}

/// For `status`, which says what else it knows even if this cannot be found out.
pub fn backlog(spool: &Spool, name: &QueueName, console: &Console) -> Option<Backlog> {
    let queue = spool.queue(name).ok()??;
    Backlog::of(&queue)
        .inspect_err(|error| console.warn(&error.to_string()))
        .ok()?
}

/// A name that leads nowhere is a mistake, unless its file may be between two rotations or yet to come.
fn check_name(file: &str, may_be_missing: bool) -> Result<()> {
    let path = Path::new(file);
    let cause = match path.metadata() {
        _ if Pattern::is_glob(file) => return Ok(()),
        Ok(metadata) if metadata.is_dir() => std::io::ErrorKind::IsADirectory.into(),
        Ok(_) => return Ok(()),
        Err(cause) if may_be_missing && cause.kind() == std::io::ErrorKind::NotFound => {
            return Ok(());
        }
        Err(cause) => cause,
    };
    Err(Error::io("read", path, cause).with_kind(Kind::Usage))
}

/// Looks again and again until a signal comes. Each kind of trouble is reported when it begins.
fn follow(tail: &mut Tail<&mut Ingest>, report: &mut Report<'_>) -> Result<()> {
    signals::stop_flag()?;
    let mut reported = HashSet::new();
    while !signals::is_stopping() {
        let began = Instant::now();
        report.has_stored = false;
        let troubles = match tail.look(report) {
            Ok(look) => troubles_of(&look),
            Err(error) if matches!(Exit::of(&error), Exit::TryLater | Exit::NeedsPerson) => {
                vec![with_hint(&error)]
            }
            Err(error) => return Err(error),
        };
        for trouble in troubles.iter().filter(|it| !reported.contains(*it)) {
            report.console.warn(trouble);
        }
        reported = troubles.into_iter().collect();
        let pause = match report.has_stored {
            true => MIN_PAUSE,
            false => (began.elapsed() * IDLE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE),
        };
        let next_look = Instant::now() + pause;
        while Instant::now() < next_look && !signals::is_stopping() {
            std::thread::sleep(MIN_PAUSE);
        }
    }
    Ok(())
}

fn troubles_of(look: &Look) -> Vec<String> {
    let unmatched = look.unmatched.iter().map(no_match);
    look.errors.iter().map(with_hint).chain(unmatched).collect()
}

fn no_match(pattern: &Pattern) -> String {
    format!("no file matches {}", pattern.as_str())
}

struct Report<'a> {
    console: &'a Console,
    tally: IntakeCounter<'a>,
    /// Whether this look has stored anything.
    has_stored: bool,
}

impl Report<'_> {
    fn end_with(&self, look: &Look) {
        for pattern in &look.unmatched {
            self.console.warn(&no_match(pattern));
        }
        for error in &look.errors {
            self.console.error(error, Exit::of(error));
        }
    }
}

impl Observer for Report<'_> {
    fn stored(&mut self, chunk: &Chunk, receipt: &Receipt) -> Result<()> {
        self.has_stored |= receipt.taken > 0;
        let result = IngestResult {
            receipt: receipt.clone(),
            diverted: None,
        };
        self.tally.add(chunk, &result, receipt.taken)
    }

    fn lost(&mut self, loss: &Loss) {
        self.console.warn(&loss.message);
        if loss.is_certain {
            self.console.raise(Exit::WithLosses);
        }
    }
}
