//! The files that another input of the queue covers too.
//!
//! A file has one position in a queue, so whichever input came first would read it, with its own `prepare` and options.
//! Neither does.

use std::collections::{HashMap, HashSet};

use super::ledger::Ledger;
use super::listing::{Listing, Pattern, Patterns};
use super::plan::Plan;
use crate::error::{Error, Result};

/// The patterns of the other inputs.
#[derive(Clone, Default)]
pub struct Rivals(pub Vec<Pattern>);

impl Rivals {
    /// Fails if they cover a file that `own` do, under any name.
    pub fn check(&self, own: &[Pattern]) -> Result<()> {
        let theirs = Listing::of(&self.0).files;
        let theirs: HashSet<_> = theirs.iter().map(|it| it.identity).collect();
        let ours = Listing::of(own).files;
        let shared = ours.iter().find(|it| theirs.contains(&it.identity));
        shared.map_or(Ok(()), |file| Err(refusal(&file.path)))
    }

    /// A refusal for each file of the plan that they cover, or covered before it was rotated, by its path.
    pub(super) fn contested_files(&self, plan: &Plan, ledger: &Ledger) -> HashMap<String, Error> {
        if self.0.is_empty() || plan.logs.is_empty() {
            return HashMap::new();
        }
        let patterns = Patterns::new(self.0.clone());
        let theirs = Listing::of(&self.0).files;
        let theirs: HashSet<_> = theirs.iter().map(|it| it.identity).collect();
        let tasks = plan.logs.iter().flat_map(|(_, tasks)| tasks);
        let contested = tasks.filter(|task| {
            let first_path = task.number.map(|it| &ledger.files[&it].first_path);
            theirs.contains(&task.file.identity)
                || patterns.cover(&task.file.path)
                || first_path.is_some_and(|path| patterns.cover(path))
        });
        contested
            .map(|task| (task.file.path.clone(), refusal(&task.file.path)))
            .collect()
    }
}

fn refusal(path: &str) -> Error {
    Error::failed(format!(
        "two inputs of this queue cover {path}, so neither reads it"
    ))
    .hint("narrow their globs, so that a log and its rotated files belong to one")
}
