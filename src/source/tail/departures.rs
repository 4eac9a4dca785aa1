//! Content that no file has any more: saying what may have been missed, and forgetting it in time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::ledger::{Change, Ledger, Progress};
use super::listing::{Identity, Listing, Pattern, Patterns, Whereabouts};
use super::plan::Plan;

/// This many bookmarks are kept for files that are gone, in case they were only moved away for a while.
const MAX_GONE: usize = 32;
const ADVICE: &str = "give a quoted glob that covers the rotated names, such as 'app.log*'";

/// A file that could not be followed exactly.
pub struct Loss {
    pub message: String,
    /// Whether it is known to have had lines that were not stored.
    pub is_certain: bool,
}

impl Loss {
    pub fn doubt(path: &str) -> Self {
        Self {
            message: format!(
                "{path} begins like another file, and nothing shows whether it is a copy, \
                 so some lines may be stored twice"
            ),
            is_certain: false,
        }
    }
}

#[derive(Default)]
pub struct Departures {
    pub changes: Vec<Change>,
    pub losses: Vec<Loss>,
}

impl Departures {
    pub fn find(ledger: &Ledger, patterns: &Patterns, listing: &Listing, plan: &Plan) -> Self {
        let claimed: BTreeSet<u64> = plan.numbers.values().copied().collect();
        let listed: HashSet<Identity> = listing.files.iter().map(|it| it.identity).collect();
        let by_path: HashMap<&str, Identity> = listing
            .files
            .iter()
            .map(|it| (it.path.as_str(), it.identity))
            .collect();
        let everyones = Patterns::new(ledger.patterns.keys().cloned().collect());
        let vacant = Patterns::new(listing.vacant.clone());
        let mut departures = Self::default();
        let mut gone = Vec::new();
        for (&number, progress) in &ledger.files {
            if claimed.contains(&number) {
                continue;
            }
            let is_ours = progress.is_followed_by(patterns);
            if (!is_ours && progress.is_followed_by(&everyones))
                || progress.whereabouts() == Whereabouts::Unknown
            {
                continue;
            }
            if is_ours && !progress.is_gone {
                let successor = by_path
                    .get(progress.path.as_str())
                    .map(|it| plan.numbers.get(it));
                let is_replaced = successor.is_some_and(|it| it.is_none_or(|it| *it > number));
                departures.losses.extend(loss(progress, is_replaced));
            }
            // A pattern that covers nothing may be on a filesystem that is not mounted yet.
            gone.push((number, progress, vacant.cover(&progress.path)));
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
        for (&identity, copy) in &ledger.copies {
            if !listed.contains(&identity)
                && Whereabouts::of(identity, &copy.path) == Whereabouts::Left
            {
                departures.changes.push(Change::Copy(identity, None));
            }
        }
        departures
    }
}

/// `None` for an old file that was stored in full and has been removed.
fn loss(progress: &Progress, is_replaced: bool) -> Option<Loss> {
    let path = &progress.path;
    let unstored = match progress.has_only_header() {
        true => 0,
        false => progress.unstored_bytes(progress.stamp),
    };
    if unstored == 0 && (progress.is_rotated || !is_replaced) {
        return None;
    }
    let fate = match is_replaced {
        true => format!("{path} was truncated or replaced, and no copy is followed"),
        false => format!("{path} is gone"),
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
    let own: BTreeSet<&Pattern> = own.iter().collect();
    let others = ledger.patterns.keys().filter(|it| !own.contains(it));
    let vacant = Patterns::new(Listing::of(&Vec::from_iter(others.cloned())).vacant);
    let (mut had_files, mut may_have_files) = (BTreeSet::new(), BTreeSet::new());
    for progress in ledger.files.values() {
        for pattern in vacant.covering(&progress.path) {
            match progress.whereabouts() {
                Whereabouts::Left => had_files.insert(pattern),
                Whereabouts::InPlace | Whereabouts::Unknown => may_have_files.insert(pattern),
            };
        }
    }
    let spent = had_files.difference(&may_have_files);
    spent
        .map(|pattern| Change::Pattern((*pattern).clone(), None))
        .collect()
}
