//! `spool dlq import`

use std::fs::File;
use std::path::PathBuf;

use super::Context;
use super::table::{counted, number};
use crate::error::{Error, Result};
use crate::event::Lane;
use crate::queue::Queue;
use crate::source::edit::{Import, QueueRecords, RecordInput};

#[derive(clap::Args)]
pub struct Args {
    /// Records, as `dlq inspect` and --archive write them; - is stdin
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let opener = context.opener()?;
    let mut import = Import::default();
    let mut progress = console.progress("checking", None, true);
    for path in &args.files {
        let mut input = if path.as_os_str() == "-" {
            RecordInput::new("stdin", &console.stdin, &opener.config)
        } else {
            let file = File::open(path).map_err(|cause| Error::io("open", path, cause))?;
            RecordInput::new(&path.display().to_string(), file, &opener.config)
        };
        let has_read = &mut |bytes| progress.add_bytes(bytes);
        import.read(&mut input, context.queue.as_ref(), &opener.config, has_read)?;
    }
    // A queue that the settings do not allow is refused before any letter is stored.
    for name in import.0.keys() {
        opener.create_queue(name)?;
    }
    let records: u64 = import.0.values().map(QueueRecords::records).sum();
    let mut imported = 0;
    let outcome = import.0.into_iter().try_for_each(|(name, batch)| {
        store(batch, &opener.create_queue(&name)?, &mut imported, context)
    });
    let mut words = format!("imported {}", counted(imported, "dead letter"));
    if outcome.is_ok() && imported < records {
        words += &format!("; {} there already", number(records - imported));
    }
    console.summary(&serde_json::json!({ "imported": imported }), &words);
    outcome
}

fn store(batch: QueueRecords, queue: &Queue, imported: &mut u64, context: &Context) -> Result<()> {
    let names = [queue.name().clone()];
    let total_bytes = queue.spool.bytes_in(&names, &Lane::ALL)? + batch.bytes;
    let mut progress = context.console.byte_progress("importing", total_bytes);
    batch.store(queue, imported, &mut |bytes| progress.add_bytes(bytes))
}
