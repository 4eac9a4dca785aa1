//! What a survey has found out about the files that are there now.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::decision::Present;
use super::evidence::Head;
use super::fingerprint::Fingerprint;
use super::ledger::Progress;
use super::names::{self, Generation};
use super::plan::Task;

/// The files that have content, and what has been read of them. Each is named by its index in `files`.
#[derive(Default)]
pub struct Facts<'a> {
    pub files: Vec<Present<'a>>,
    pub heads: HashMap<usize, Head>,
    /// The fingerprints of the strangers that were read to their ends.
    pub prints: HashMap<usize, Fingerprint>,
    /// The files of each log, oldest first.
    pub logs: BTreeMap<&'a str, Vec<usize>>,
}

impl Facts<'_> {
    /// A name like `app-1.log` may also be that of a log of its own, so it counts only if writing has moved on.
    pub fn is_rotated(&self, present: &Present<'_>) -> bool {
        let Present { file, log, .. } = present;
        let newest = self.logs[log].last().map(|index| &self.files[*index]);
        let has_moved_on = match newest.filter(|it| it.is_live()) {
            Some(live) => Some(file.stamp.modified_at) <= live.file.identity.born_at,
            None => true,
        };
        present.is_compressed
            || names::extends(&file.path, log)
            || (file.path != *log && has_moved_on)
    }

    /// The bookmark `old`, once it has passed to the file of this index.
    pub fn inherited(&self, old: Progress, index: usize, heir: &Task) -> Progress {
        let head = &self.heads[&index];
        Progress {
            path: heir.file.path.clone(),
            identity: heir.file.identity,
            stamp: heir.file.stamp,
            is_compressed: head.is_compressed,
            leading_nuls: head.leading_nuls,
            is_rotated: heir.is_rotated,
            is_caught_up: old.is_caught_up && self.prints.get(&index) == Some(&old.fingerprint),
            is_gone: false,
            ..old
        }
    }

    /// A rotator that copies makes its copy after the live file, and may have the original under a name with no number.
    pub fn find_renamed_logs(&mut self, empty_files: &[Present<'_>]) {
        let live = self.files.iter().filter(|it| it.is_live());
        let births: HashMap<_, _> = live.map(|it| (it.log, it.file.identity.born_at)).collect();
        let mut renamed: HashSet<&str> = births.keys().copied().collect();
        let all = self.files.iter().chain(empty_files);
        for Present { file, log, .. } in all.filter(|it| !it.is_live() && !it.is_compressed) {
            let is_older = births
                .get(log)
                .is_some_and(|live| file.identity.born_at < *live);
            if !is_older || !names::has_number(&file.path, log) {
                renamed.remove(*log);
            }
        }
        for present in &mut self.files {
            present.is_log_renamed = renamed.contains(present.log);
        }
    }

    pub fn sort_generations(&mut self) {
        for (log, members) in self.logs.iter_mut().filter(|(_, it)| it.len() > 1) {
            let (live, rotated): (Vec<usize>, _) =
                members.iter().partition(|it| self.files[**it].is_live());
            let generation = |index: usize| Generation {
                index,
                path: &self.files[index].file.path,
                modified_at: self.files[index].file.stamp.modified_at,
                is_compressed: self.files[index].is_compressed,
            };
            let mut generations: Vec<_> = rotated.into_iter().map(generation).collect();
            names::sort_oldest_first(&mut generations, log);
            *members = generations.iter().map(|it| it.index).chain(live).collect();
            for (rank, index) in members.iter().enumerate() {
                self.files[*index].rank = rank;
            }
        }
    }
}
