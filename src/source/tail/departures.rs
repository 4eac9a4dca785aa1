//! Content that no file has any more: saying what may have been missed, and forgetting it in time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use super::ledger::{Change, Ledger, Progress};
use super::listing::{Identity, Listing, Pattern, Stamp};
use super::plan::{Plan, find_renamed};

/// This many bookmarks are kept for files that are gone, in case they were only moved away for a while.
const MAX_GONE: usize = 32;
const ADVICE: &str = "give a quoted glob that covers the rotated names, such as 'app.log*'";

/// A file that could not be followed.
pub struct Loss {
    pub message: String,
    /// Whether it is known to have had lines that were not stored.
    pub is_certain: bool,
}

#[derive(Default)]
pub struct Departures {
    pub changes: Vec<Change>,
    pub losses: Vec<Loss>,
}

impl Departures {
    pub fn find(ledger: &Ledger, patterns: &[Pattern], listing: &Listing, plan: &Plan) -> Self {
        let claimed: BTreeSet<u64> = plan.numbers.values().copied().collect();
        let listed: HashSet<Identity> = listing.files.iter().map(|it| it.identity).collect();
        let mut departures = Self::default();
        let mut gone = Vec::new();
        for (&number, progress) in &ledger.files {
            if claimed.contains(&number) {
                continue;
            }
            let covers = |pattern: &Pattern| pattern.covers(&progress.path);
            let is_ours = patterns.iter().any(covers);
            if !is_ours && ledger.patterns.keys().any(covers) {
                continue;
            }
            if is_ours && !progress.is_gone {
                let at_path = listing.files.iter().find(|it| it.path == progress.path);
                let successor = at_path.map(|file| plan.numbers.get(&file.identity));
                let is_replaced = successor.is_some_and(|it| it.is_none_or(|it| *it > number));
                departures.losses.extend(loss(progress, is_replaced));
            }
            // A pattern that covers nothing may be on a filesystem that is not mounted yet.
            let may_return = listing.vacant.iter().any(covers);
            gone.push((number, progress, may_return));
        }
        gone.sort_by_key(|(_, progress, _)| Reverse(progress.stamp.modified_at));
        for (rank, (number, progress, may_return)) in gone.into_iter().enumerate() {
            if rank >= MAX_GONE && !may_return {
                departures.changes.push(Change::File(number, None));
            } else if !progress.is_gone {
                let mut progress = progress.clone();
                progress.is_gone = true;
                if listed.contains(&progress.identity) {
                    // The file was truncated. If it gets the same first lines again, they are new.
                    progress.identity = Identity::default();
                }
                departures
                    .changes
                    .push(Change::File(number, Some(progress)));
            }
        }
        departures
    }
}

/// `None` for an old file that was stored in full and has been removed.
fn loss(progress: &Progress, is_replaced: bool) -> Option<Loss> {
    if progress.is_compressed && progress.is_caught_up {
        return None;
    }
    let path = &progress.path;
    let renamed = find_renamed(progress);
    let metadata = renamed.as_ref().and_then(|name| name.metadata().ok());
    let unstored = progress.unstored_bytes(metadata.map_or(progress.stamp, |it| Stamp::of(&it)));
    if unstored == 0 && (progress.is_rotated || (renamed.is_none() && !is_replaced)) {
        return None;
    }
    let fate = match renamed {
        Some(name) => format!("{path} is now {}, which is not followed", name.display()),
        None if is_replaced => format!("{path} was truncated or replaced, and no copy is followed"),
        None => format!("{path} is gone"),
    };
    let message = match unstored {
        0 => {
            format!("{fate}, so any lines that it gained after the last look are missed; {ADVICE}")
        }
        _ => format!("{fate}, and about {unstored} bytes of it were not stored; {ADVICE}"),
    };
    Some(Loss {
        message,
        is_certain: unstored > 0,
    })
}

/// Other commands' patterns whose files have all gone, as when a shell expands a glob of dated names.
pub fn spent_patterns(ledger: &Ledger, own: &[Pattern]) -> Vec<Change> {
    let others: Vec<_> = ledger
        .patterns
        .keys()
        .filter(|it| !own.contains(it))
        .cloned()
        .collect();
    let had_files = |pattern: &Pattern| ledger.files.values().any(|it| pattern.covers(&it.path));
    let vacant = Listing::of(&others).vacant.into_iter();
    vacant
        .filter(had_files)
        .map(|pattern| Change::Pattern(pattern, None))
        .collect()
}
