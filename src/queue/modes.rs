//! The mode of a queue, and of each source in it.

use std::collections::BTreeMap;

use super::Queue;
use crate::error::{Error, Kind, Result};
use crate::event::Mode;
use crate::store::{AuxFile, State};

pub type SourceModes = BTreeMap<String, Mode>;

impl Queue {
    pub fn source_modes(&self) -> Result<SourceModes> {
        Ok(self
            .store
            .read_aux_file(AuxFile::SourceModes)?
            .unwrap_or_default())
    }

    pub fn mode_for(&self, source: Option<&str>, state: &State) -> Result<Mode> {
        let Some(source) = source else {
            return Ok(state.mode);
        };
        Ok(
            match self
                .store
                .read_aux_file::<SourceModes>(AuxFile::SourceModes)?
            {
                Some(modes) => modes.get(source).copied().unwrap_or(state.mode),
                // What was wanted is unknown. Deferring neither loses the event nor sends one that was meant to wait.
                None => Mode::Defer,
            },
        )
    }

    pub fn closed_error(&self, source: Option<&str>) -> Error {
        let from = source
            .map(|source| format!(" from {source}"))
            .unwrap_or_default();
        Error::new(
            Kind::Closed,
            format!(
                "ProcessingClosed: the queue {} refuses new events{from}",
                self.name()
            ),
        )
        .hint(format!(
            "`spool mode -q {}` shows the modes; `spool mode open` opens it",
            self.name()
        ))
    }

    pub fn set_mode(&self, mode: Mode) -> Result<State> {
        self.store.update(|state| state.mode = mode)
    }

    /// With `None`, the source follows the queue again.
    pub fn set_source_mode(&self, source: &str, mode: Option<Mode>) -> Result<State> {
        let change = |txn: &mut crate::store::Txn<'_>| {
            let mut modes = self.source_modes()?;
            match mode {
                Some(mode) => modes.insert(source.to_owned(), mode),
                None => modes.remove(source),
            };
            txn.write_aux_file(AuxFile::SourceModes, &modes)
        };
        Ok(self.store.change(change)?.1)
    }
}
