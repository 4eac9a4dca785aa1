//! Going on past a fault in the settings, so that `spool check` can list them all.
//!
//! Every check stops at its first fault. So the setting that it blames is taken away, and it is run again.

use std::path::Path;

use super::parse::Tables;
use super::{Config, Settings};
use crate::error::{Error, Result};

/// What is wrong with a file, short of what is wrong with each queue's merged settings.
#[derive(Default)]
pub struct FileFaults {
    pub errors: Vec<Error>,
    /// The settings that were left out because of them.
    pub left_out: Vec<String>,
}

impl Config {
    /// Like `load`, but leaves out what it would refuse. There are no settings if the file is not TOML.
    /// Each queue's settings must still pass [`Settings::check`].
    pub fn load_leniently(
        spool_dir: &Path,
        named: Option<&Path>,
        faults: &mut FileFaults,
    ) -> Result<Option<Self>> {
        let source = Self::read(spool_dir, named)?;
        let Some(tables) = Tables::parse_leniently(&source.text, &source.path, faults) else {
            return Ok(None);
        };
        let mut config = Self::of(tables, source.path, source.distrust);
        while let Err(error) = config.check_links() {
            let is_removed = config.remove_blamed_link(&error);
            faults.errors.push(error);
            if !is_removed {
                break;
            }
        }
        Ok(Some(config))
    }

    fn remove_blamed_link(&mut self, error: &Error) -> bool {
        let tables = &mut self.tables;
        let queues = tables.queues.iter_mut();
        let own =
            queues.filter_map(|(name, it)| Some((it, tables.queue_lines.get(name.as_str())?)));
        for (layer, lines) in own.chain([(&mut tables.defaults, &tables.default_lines)]) {
            for key in layer.keys() {
                let place = lines.get(key).map(|line| place(&self.path, *line, key));
                if place.is_some_and(|place| error.message.starts_with(&place)) {
                    layer.remove(key);
                    return true;
                }
            }
        }
        false
    }
}

impl Settings {
    /// Takes away the file's setting that `error` is about, and returns its name.
    pub fn remove_blamed(&mut self, error: &Error) -> Option<String> {
        let is_blamed = |key: &str, line| error.message.starts_with(&place(&self.file, line, key));
        let (key, _) = self
            .lines
            .iter()
            .find(|(key, line)| is_blamed(key, **line))?;
        let key = key.clone();
        self.lines.remove(&key);
        self.layer.remove(&key);
        Some(key)
    }
}

/// How a message about a setting of the file begins.
pub(super) fn place(file: &Path, line: usize, key: &str) -> String {
    format!("{} line {line}: {key}: ", file.display())
}
