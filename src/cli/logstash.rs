//! `spool logstash`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Context;
use super::console::{Console, Exit, Progress};
use super::listing::{Layout, ListArgs, Lister, Subject};
use super::table::counted;
use crate::config::Size;
use crate::error::{Error, Result};
use crate::event::{Id, Lane, Record};
use crate::expr::Purpose;
use crate::queue::Selection;
use crate::source::logstash::{self, Decimals, Found, Importer, Letters, Options};

const NOUN: &str = "Logstash event";

/// Read or import Logstash's dead-letter and queue files
///
/// A PATH is a file, a pipeline's folder, or Logstash's whole data folder. The files are never changed.
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  spool logstash inspect /var/lib/logstash\n  spool logstash import /var/lib/logstash -q rescued"
)]
pub enum Command {
    /// List the events that Logstash still owes; it needs no spool
    #[command(
        mut_arg("ids", |ids| ids.required(true).value_name("PATH").help_heading(None::<&str>)
            .help("Files or folders to read; then any ids to select, or - to read those from stdin")),
        after_help = "\
Examples:
  spool logstash inspect /var/lib/logstash
  spool logstash inspect dlq/main --contains order-7 | jq .error.message
  spool logstash inspect queue/main --payload > owed.jsonl"
    )]
    Inspect {
        /// Also list the queued events that had been acknowledged
        #[arg(long)]
        acked: bool,
        /// Report and pass over an event larger than this
        #[arg(long, value_name = "SIZE", default_value = "16MiB")]
        max_event_size: Size,
        /// How to read the exponents of decimals
        #[arg(long, value_name = "HOW", default_value = "auto")]
        decimals: DecimalsArg,
        #[command(flatten)]
        list: Box<ListArgs>,
    },
    /// Bring those events in as dead letters; run again, it adds only what is new
    #[command(after_help = "\
Examples:
  spool logstash import /var/lib/logstash -q rescued
  spool logstash import dead_letter_queue/main --pending")]
    Import {
        /// Files or folders to read
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        /// Make them pending events, to be sent by the next forward
        #[arg(long)]
        pending: bool,
        /// How to read the exponents of decimals
        #[arg(long, value_name = "HOW", default_value = "auto")]
        decimals: DecimalsArg,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum DecimalsArg {
    /// As each event shows; stop at one that does not
    Auto,
    /// Logstash 7.17.28 and later 7.x, and 8.3 on
    Standard,
    /// Logstash up to 7.17.27, and 8.0 to 8.2
    Legacy,
}

impl From<DecimalsArg> for Decimals {
    fn from(arg: DecimalsArg) -> Self {
        match arg {
            DecimalsArg::Auto => Self::Auto,
            DecimalsArg::Standard => Self::Standard,
            DecimalsArg::Legacy => Self::Legacy,
        }
    }
}

pub fn run(command: &Command, context: &Context) -> Result<()> {
    match command {
        Command::Inspect {
            acked,
            max_event_size,
            decimals,
            list,
        } => {
            let options = Options {
                max_event_bytes: max_event_size.0.min(1 << 30) as usize,
                decimals: (*decimals).into(),
                includes_acked: *acked,
            };
            inspect(list.as_ref().clone(), options, &context.console)
        }
        Command::Import {
            paths,
            pending,
            decimals,
        } => import(paths, *pending, (*decimals).into(), context),
    }
}

/// Paths and ids are given in one list. A word that could be either is a path if it exists.
fn is_path(word: &str) -> bool {
    word != "-" && (word.parse::<Id>().is_err() || Path::new(word).exists())
}

fn inspect(mut args: ListArgs, options: Options, console: &Console) -> Result<()> {
    let paths = args.selection.ids.extract_if(.., |word| is_path(word));
    let paths: Vec<PathBuf> = paths.map(PathBuf::from).collect();
    if paths.is_empty() {
        return Err(Error::usage("name a file or a folder to read"));
    }
    let files = logstash::find(&paths, console)?;
    let pipelines: BTreeSet<String> = files.iter().map(Found::pipeline).collect();
    let layout = Layout {
        subject: Subject::DeadLetters,
        shows_queue: pipelines.len() > 1,
    };
    let mut lister = Lister::new(&args, console, layout)?;
    let mut progress = lister.progress(total_bytes(&files));
    let outcome = args
        .selection
        .each_pass(console, NOUN, Purpose::Search, |selection| {
            for found in &files {
                if let Some(letters) = open(found, options, console)? {
                    list_file(found, letters, selection, &mut lister, &mut progress)?;
                }
                if selection.is_finished() {
                    break;
                }
            }
            Ok(())
        });
    lister.finish(NOUN, outcome)
}

/// `None` if the file has gone. Its events may be under another name, so the run is not complete.
fn open<'a>(
    found: &'a Found,
    options: Options,
    console: &'a Console,
) -> Result<Option<Letters<'a>>> {
    let letters = Letters::open(found, options, console)?;
    if letters.is_none() {
        console.raise(Exit::TryLater);
    }
    Ok(letters)
}

fn list_file(
    found: &Found,
    mut letters: Letters<'_>,
    selection: &mut Selection,
    lister: &mut Lister<'_>,
    progress: &mut Progress,
) -> Result<()> {
    let pipeline = found.pipeline();
    let mut counted_bytes = 0;
    while !selection.is_finished()
        && let Some(event) = letters.next()?
    {
        let record = Record {
            queue: &pipeline,
            lane: Lane::Dead,
            meta: &event.meta,
            payload: &event.payload,
        };
        if selection.picks(record) {
            lister.record(record);
            lister.flush_if_full()?;
        }
        progress.add_bytes(letters.position() - counted_bytes);
        counted_bytes = letters.position();
    }
    progress.add_bytes(found.bytes.saturating_sub(counted_bytes));
    Ok(())
}

fn import(
    paths: &[PathBuf],
    is_pending: bool,
    decimals: Decimals,
    context: &Context,
) -> Result<()> {
    let console = context.console.as_ref();
    let files = logstash::find(paths, console)?;
    let name = context.queue.clone().unwrap_or_default();
    let queue = context.opener()?.create_queue(&name)?;
    let options = Options {
        max_event_bytes: queue.settings.storage.max_event_bytes,
        decimals,
        includes_acked: false,
    };
    let mut progress = console.byte_progress("importing", total_bytes(&files));
    let mut importer = Importer {
        queue: &queue,
        is_pending,
        imported: 0,
    };
    let outcome = files.iter().try_for_each(|found| {
        let Some(mut letters) = open(found, options, console)? else {
            return Ok(());
        };
        let mut counted_bytes = 0;
        importer.import(&mut letters, |position| {
            progress.add(position - counted_bytes);
            counted_bytes = position;
        })?;
        progress.add(found.bytes.saturating_sub(counted_bytes));
        Ok(())
    });
    let noun = if is_pending { "event" } else { "dead letter" };
    let events = counted(importer.imported, noun);
    let files = counted(files.len() as u64, "file");
    let summary = serde_json::json!({ "imported": importer.imported });
    console.summary(
        &summary,
        &format!("imported {events} into {name} from {files}"),
    );
    outcome
}

fn total_bytes(files: &[Found]) -> u64 {
    files.iter().map(|found| found.bytes).sum()
}
