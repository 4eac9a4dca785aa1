//! What every kind of input does.

use std::path::{Path, PathBuf};

use crate::config::{Key, Settings};
use crate::error::{Error, Result};
use crate::source::Ingest;

/// One entry of a queue's `from`. It holds no connection until it is first used.
pub trait Input: Send {
    /// Stores what is new, each commit with its position, until there is no more or `should_stop` says so.
    ///
    /// Another process may be collecting from the same input. The one whose commit comes second fails as `Kind::Busy`.
    fn collect(&mut self, ingest: &mut Ingest, should_stop: &dyn Fn() -> bool)
    -> Result<Collected>;

    /// Finds out whether collecting could begin, and changes nothing.
    fn reach(&mut self) -> Result<()>;
}

#[derive(Debug, Default)]
pub struct Collected {
    /// Each is about one file or row, which stays where it is while the rest flow.
    pub troubles: Vec<Error>,
}

/// A glob of the settings as an absolute one. Like any path there, it is relative to their file.
pub(super) fn anchored(settings: &Settings, key: Key, glob: &str) -> Result<String> {
    if glob.is_empty() {
        return Err(settings.bad(key, "it is empty"));
    }
    let base = settings.relative_to_file(key, Path::new("."));
    let base = std::path::absolute(&base).map_err(|cause| Error::io("find", &base, cause))?;
    let base = glob::Pattern::escape(&base.to_string_lossy());
    let path: PathBuf = Path::new(&base).join(glob).components().collect();
    Ok(path.to_string_lossy().into_owned())
}
