//! Finding rotated files that no pattern covers, so that `tail app.log` finishes `app.log.1`.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::evidence::is_own_file;
use super::ledger::Ledger;
use super::listing::{Identity, Listed, Listing, Patterns};
use super::names::{Logs, folder_of};

/// Adds the files that no pattern covers, but that a followed file may have been rotated to.
pub fn add_files_beside(listing: &mut Listing, ledger: &Ledger, patterns: &Patterns) {
    let mut listed: HashMap<Identity, usize> = HashMap::new();
    listed.extend(
        listing
            .files
            .iter()
            .enumerate()
            .map(|(index, it)| (it.identity, index)),
    );
    let known: HashSet<Identity> = ledger.files.values().map(|it| it.identity).collect();
    let new_files = listing
        .files
        .iter()
        .filter(|it| it.stamp.size > 0 && !known.contains(&it.identity));
    let new_paths: HashSet<String> = new_files.map(|it| it.path.clone()).collect();
    let mut logs = Logs::default();
    let mut folders = BTreeSet::new();
    let mut missing = HashSet::new();
    for progress in ledger.files.values() {
        if progress.is_gone || !progress.is_followed_by(patterns) {
            continue;
        }
        let file = match listed.get(&progress.identity) {
            Some(index) => Some(listing.files[*index].clone()),
            None => Listed::beside(&progress.path).filter(|it| it.identity == progress.identity),
        };
        let is_in_place = file
            .as_ref()
            .is_some_and(|it| matches!(is_own_file(progress, it), Ok(true)));
        if !is_in_place || new_paths.contains(&progress.log) {
            logs.add(&progress.log);
            folders.insert(folder_of(&progress.path));
        }
        match file {
            Some(file) if file.is_beside => listing.files.push(file),
            Some(_) => {}
            None => drop(missing.insert(progress.identity)),
        }
    }
    let mut seen: HashSet<Identity> = listing.files.iter().map(|it| it.identity).collect();
    for file in folders.into_iter().flat_map(Listed::all_beside) {
        let is_related = missing.contains(&file.identity) || logs.log_of(&file.path) != file.path;
        if is_related && !patterns.cover(&file.path) && seen.insert(file.identity) {
            listing.files.push(file);
        }
    }
}
