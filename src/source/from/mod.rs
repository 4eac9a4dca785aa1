//! The inputs that a queue's `from` declares, which `forward` collects from.

mod feeder;
pub mod folder;
mod input;
mod reach;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
pub mod table;
mod tail;

use self::feeder::Feeder;
pub use self::input::Input;
use super::Ingest;
use super::stream::ReadOptions;
use crate::config::{Config, InputFormat, InputKind, Settings, setting};
use crate::delivery::Inlet;
use crate::error::Result;
use crate::queue::Spool;

/// Checks the settings of one input. It reads no file that they name unless they are trusted.
pub fn open(settings: &Settings, queue: &Settings, config: &Config) -> Result<Box<dyn Input>> {
    settings.require_trust(|_| true)?;
    if let Some(fault) = settings
        .keys()
        .find_map(|key| settings.fault_of_content(key))
    {
        return Err(fault);
    }
    reach::refuse_own_files(settings, queue)?;
    reach::refuse_shared_folder(settings, config)?;
    let kind = settings.input_kind();
    let implied = match kind {
        InputKind::Tail => ReadOptions::format_implied_by(settings, settings.list(&setting::TAIL)),
        InputKind::Folder => Some(InputFormat::Raw),
        InputKind::Database => Some(InputFormat::Json),
    };
    let options = ReadOptions {
        max_event_bytes: queue.storage.max_event_bytes,
        file_label: (kind != InputKind::Database).then(|| settings.value(&setting::FILE_LABEL)),
        numbers_parts: kind == InputKind::Folder,
        ..ReadOptions::of(settings, implied)?
    };
    if kind != InputKind::Folder {
        let has_own_key = settings.has(&setting::DEDUP_KEY);
        options.check_dedup_key(if has_own_key { settings } else { queue })?;
    }
    match kind {
        InputKind::Tail => tail::open(settings, queue, options),
        InputKind::Folder => folder::open(settings, options),
        #[cfg(any(
            feature = "mysql",
            feature = "odbc",
            feature = "postgres",
            feature = "sqlite"
        ))]
        InputKind::Database => {
            table::refuse_overlap(settings, queue, config)?;
            Ok(Box::new(table::TableInput::new(settings, options)?))
        }
        #[cfg(not(any(
            feature = "mysql",
            feature = "odbc",
            feature = "postgres",
            feature = "sqlite"
        )))]
        InputKind::Database => Err(settings.bad(kind.key(), "this build does not have it")),
    }
}

/// Opens an input and its queue, which is created if need be.
pub fn open_inlet(spool: &Spool, settings: &Settings, queue: &Settings) -> Result<Box<dyn Inlet>> {
    let input = open(settings, queue, &spool.config)?;
    let ingest = Ingest::open(&spool.opener(), &settings.queue, &settings.intake_options())?;
    Ok(Box::new(Feeder { input, ingest }))
}
