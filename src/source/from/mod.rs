//! The inputs that a queue's `from` declares, which `forward` collects from.

mod input;

use super::stream::ReadOptions;
use crate::config::{InputKind, Settings};
use crate::error::Result;
pub use input::{Collected, Input};

/// Checks the settings of one input. `options` has its labels, its schedule and the queue's `max_event_bytes`.
fn open(settings: &Settings, _options: ReadOptions) -> Result<Box<dyn Input>> {
    let kind = settings.input_kind();
    let missing = || settings.bad(kind.key(), "this build does not have it");
    match kind {
        InputKind::Tail => Err(missing()),

        InputKind::Folder => Err(missing()),

        InputKind::Database => Err(missing()),
    }
}
