//! `spool logstash`

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Context;
use super::console::{Console, Progress};
use super::listing::{ListArgs, Lister};
use super::table::counted;
use crate::config::Size;
use crate::error::Result;
use crate::event::{Id, Lane, Record};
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
    /// Right for every release, unless a number was held like 1E+3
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
            let max_event_bytes = max_event_size.0.min(1 << 30) as usize;
            inspect(
                (**list).clone(),
                Options {
                    max_event_bytes,
                    decimals: (*decimals).into(),
                    includes_acked: *acked,
                },
                &context.console,
            )
        }
        Command::Import {
            paths,
            pending,
            decimals,
        } => import(paths, *pending, (*decimals).into(), context),
    }
}

fn inspect(mut args: ListArgs, options: Options, console: &Console) -> Result<()> {
    let is_id = |word: &String| {
        word == "-" || (word.parse::<Id>().is_ok() && !PathBuf::from(word).exists())
    };
    let paths: Vec<PathBuf> = args
        .selection
        .ids
        .extract_if(.., |word| !is_id(word))
        .map(PathBuf::from)
        .collect();
    if paths.is_empty() {
        return Err(crate::error::Error::usage(
            "name a file or a folder to read",
        ));
    }
    let files = logstash::find(&paths, console)?;
    let pipelines: BTreeSet<String> = files.iter().map(Found::pipeline).collect();
    let mut lister = Lister::new(&args, console, true, pipelines.len() > 1);
    let mut progress: Progress = lister.progress(files.iter().map(|found| found.bytes).sum());
    let outcome = args.selection.each_pass(console, NOUN, |selection| {
        for found in &files {
            let Some(mut letters) = Letters::open(found, options, console)? else {
                continue;
            };
            let pipeline = found.pipeline();
            let mut shown = 0;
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
                progress.add_bytes(
                    letters.position() - std::mem::replace(&mut shown, letters.position()),
                );
            }
            progress.add_bytes(found.bytes.saturating_sub(shown));
            if selection.is_finished() {
                break;
            }
        }
        Ok(())
    });
    lister.finish(NOUN, outcome)
}

fn import(
    paths: &[PathBuf],
    is_pending: bool,
    decimals: Decimals,
    context: &Context,
) -> Result<()> {
    let console: &Console = &context.console;
    let files: Vec<Found> = logstash::find(paths, console)?;
    let queue = context
        .opener()?
        .create_queue(&context.queue.clone().unwrap_or_default())?;
    let options: Options = Options {
        max_event_bytes: queue.settings.max_event_size(),
        decimals,
        includes_acked: false,
    };
    let mut progress: Progress = console.progress(
        "importing",
        Some(files.iter().map(|found| found.bytes).sum()),
        true,
    );
    let mut importer = Importer {
        queue: &queue,
        is_pending,
        imported: 0,
    };
    let outcome = files.iter().try_for_each(|found| {
        let (Some(mut letters), mut shown) = (Letters::open(found, options, console)?, 0) else {
            return Ok(());
        };
        importer.import(&mut letters, |position| {
            progress.add(position - std::mem::replace(&mut shown, position))
        })?;
        progress.add(found.bytes.saturating_sub(shown));
        Ok(())
    });
    let events = counted(
        importer.imported,
        if is_pending { "event" } else { "dead letter" },
    );
    let words = format!(
        "imported {events} into {} from {}",
        queue.name(),
        counted(files.len() as u64, "file")
    );
    console.summary(
        &serde_json::json!({ "imported": importer.imported }),
        &words,
    );
    outcome
}
