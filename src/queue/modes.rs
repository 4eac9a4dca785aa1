//! The mode of a queue, and of each source in it.

use std::collections::BTreeMap;

use super::Queue;
use crate::error::{Error, Kind, Result};
use crate::event::Mode;
use crate::store::{AuxFile, State};

pub type SourceModes = BTreeMap<String, Mode>;

impl Queue {
    /// `None` if the file that holds them is damaged.
    fn read_source_modes(&self) -> Result<Option<SourceModes>> {
        self.store.read_aux_file(AuxFile::SourceModes)
    }

    pub fn source_modes(&self) -> Result<SourceModes> {
        Ok(self.read_source_modes()?.unwrap_or_default())
    }

    /// The mode that applies to a new event from this source.
    pub fn mode_for(&self, source: Option<&str>, state: &State) -> Result<Mode> {
        let Some(source) = source else {
            return Ok(state.mode);
        };
        let Some(modes) = self.read_source_modes()? else {
            // The source's mode is unknown. Deferring neither loses the event nor sends one that
            // was meant to wait.
            return Ok(Mode::Defer);
        };
        Ok(modes.get(source).copied().unwrap_or(state.mode))
    }

    /// The refusal of a new event in the mode `reject`.
    pub fn closed_error(&self, source: Option<&str>) -> Error {
        let name = self.name();
        let mut message = format!("ProcessingClosed: the queue {name} refuses new events");
        if let Some(source) = source {
            message += &format!(" from {source}");
        }
        let mut hint = format!("`spool mode -q {name} open` opens it");
        if let Some(source) = source
            && self.source_modes().is_ok_and(|it| it.contains_key(source))
        {
            let source = shlex::try_quote(source).unwrap_or_default();
            hint = format!("`spool mode -q {name} open --source={source}` opens it to that source");
        }
        Error::new(Kind::Closed, message).hint(hint)
    }

    pub fn set_mode(&self, mode: Mode) -> Result<State> {
        self.store.update(|state| state.mode = mode)
    }

    /// With `None`, the source follows the queue again.
    pub fn set_source_mode(&self, source: &str, mode: Option<Mode>) -> Result<State> {
        let ((), state) = self.store.transact(|txn| {
            let mut modes = self.source_modes()?;
            match mode {
                Some(mode) => modes.insert(source.to_owned(), mode),
                None => modes.remove(source),
            };
            txn.write_aux_file(AuxFile::SourceModes, &modes)
        })?;
        Ok(state)
    }
}
