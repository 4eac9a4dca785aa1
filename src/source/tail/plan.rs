//! What a look is to do.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::content::{Attempt, Obstacle};
use super::ledger::Change;
use super::listing::{Identity, Listed};
use crate::error::Error;

/// A file that may have something to store.
pub struct Task {
    pub file: Listed,
    /// The path at which its log is written.
    pub log: String,
    /// That of its bookmark, if it has one.
    pub number: Option<u64>,
    pub is_rotated: bool,
    /// How much of its start may be stored already, though no bookmark of its own says so.
    pub doubtful_bytes: u64,
}

#[derive(Default)]
pub struct Plan {
    /// For each log, the number of its newest bookmark, and its files in the order in which to read them.
    pub logs: Vec<(Option<u64>, Vec<Task>)>,
    /// The bookmarks that pass to an heir.
    pub changes: Vec<Change>,
    /// The paths of the heirs that another bookmark may have a better claim to.
    pub doubtful_heirs: Vec<String>,
    /// The bookmark of each file that has one.
    pub numbers: HashMap<Identity, u64>,
    /// Files that were found to be copies, each with its original.
    pub copies: Vec<(Listed, Identity)>,
    /// The files that cannot be read, by their paths.
    pub errors: BTreeMap<String, Error>,
    /// Whether a file without a bookmark was looked into.
    pub has_met_strangers: bool,
    /// The logs that are to wait a moment, because a file may yet prove to be a generation that comes before others.
    pub undecided_logs: HashSet<String>,
}

/// The files changed while they were being looked at.
pub struct Unsettled;

impl Plan {
    /// Keeps the error of a file that cannot be read.
    pub fn unless_failed<T>(
        &mut self,
        file: &Listed,
        attempt: Attempt<T>,
    ) -> Result<Option<T>, Unsettled> {
        match attempt {
            Ok(value) => Ok(Some(value)),
            Err(Obstacle::Moved) => Err(Unsettled),
            Err(Obstacle::Failed(error)) => {
                self.errors.insert(file.path.clone(), error);
                Ok(None)
            }
        }
    }
}
