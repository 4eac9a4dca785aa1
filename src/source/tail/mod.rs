//! Storing what files have gained, exactly once, through rotation.
//!
//! Each look lists the files, matches them with the queue's bookmarks by content ([`plan`]), and stores what is new
//! ([`storing`]). No lock is held between commits. A commit fails if another process has moved its bookmark, and the look
//! then begins again.

mod content;
mod departures;
mod destination;
mod feed;
mod fingerprint;
mod ledger;
mod listing;
mod plan;
mod storing;

use std::collections::HashMap;
use std::time::Duration;

use self::content::Obstacle;
pub use self::departures::Loss;
use self::departures::{Departures, spent_patterns};
pub use self::destination::Destination;
use self::ledger::{Change, Ledger, PatternState};
use self::listing::Listing;
pub use self::listing::Pattern;
use self::plan::{Plan, Planner};
use super::stream::{Chunk, ReadOptions};
use crate::error::{Error, Kind, Result};
use crate::queue::{Bookmark, Frames, NewEvents, Queue, Reader, Receipt};
use crate::sys::signals;

/// How often a look begins again because files are being rotated, and how long it waits each time.
const MAX_RESTARTS: u32 = 50;
const RESTART_WAIT: Duration = Duration::from_millis(20);
/// The bookmarks of one commit are kept under this, which leaves room for their framing.
const COMMIT_BOOKMARK_BYTES: usize = 1800;
const BOOKMARK_FRAMING_BYTES: usize = 24;

/// Where a first run begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Start,
    End,
}

pub trait Observer {
    /// The first `receipt.taken` events of the chunk are on the disk.
    fn stored(&mut self, chunk: &Chunk, receipt: &Receipt) -> Result<()>;
    fn lost(&mut self, loss: &Loss);
}

/// What a look could not do. Each is tried again at the next.
#[derive(Default)]
pub struct Look {
    /// Each is about one file or folder.
    pub errors: Vec<Error>,
    /// The patterns that cover no file, and never have.
    pub unmatched: Vec<Pattern>,
}

pub struct Tail<D> {
    pub destination: D,
    options: ReadOptions,
    patterns: Vec<Pattern>,
    origin: Origin,
    ledger: Ledger,
}

impl<D: Destination> Tail<D> {
    /// `options.skip.lines` are passed over in every file.
    pub fn new(
        mut destination: D,
        patterns: Vec<Pattern>,
        origin: Origin,
        options: ReadOptions,
    ) -> Result<Self> {
        Ok(Self {
            ledger: Ledger::new(destination.positions()?)?,
            destination,
            options,
            patterns,
            origin,
        })
    }

    /// Whether a file that the pattern covers has been read before.
    pub fn knows(&self, pattern: &Pattern) -> bool {
        let mut files = self.ledger.files.values();
        files.any(|progress| pattern.covers(&progress.path))
    }

    /// Stores all that the files have gained.
    pub fn look(&mut self, observer: &mut impl Observer) -> Result<Look> {
        let mut restarts = 0;
        while restarts < MAX_RESTARTS {
            match self.try_look(observer) {
                Ok(Some(look)) => return Ok(look),
                Ok(None) => restarts += 1,
                Err(error) if error.kind == Kind::Busy => {
                    let ledger = Ledger::new(self.destination.positions()?)?;
                    if ledger.agrees_with(&self.ledger) {
                        return Err(error);
                    }
                    // Another `tail` has stored something, so between them they are making progress.
                    self.ledger = ledger;
                    continue;
                }
                Err(error) => return Err(error),
            }
            std::thread::sleep(RESTART_WAIT);
        }
        Err(Error::new(
            Kind::Busy,
            "the files keep being renamed or truncated",
        ))
    }

    fn begins_with_nul(&self) -> bool {
        self.options.encoding == Some(encoding_rs::UTF_16BE)
    }

    /// `None` if a rotation got in the way.
    fn try_look(&mut self, observer: &mut impl Observer) -> Result<Option<Look>> {
        let listing = Listing::of(&self.patterns);
        let Some((plan, departures)) = self.survey(&listing) else {
            return Ok(None);
        };
        let is_skipping = self.record_patterns(&plan)?;
        // Heirs are recorded before any new file is, so that a crash cannot leave a file with two bookmarks.
        self.commit(&plan.changes)?;
        self.commit(&departures.changes)?;
        for loss in &departures.losses {
            observer.lost(loss);
        }
        let mut look = Look {
            errors: [listing.errors, plan.errors].concat(),
            unmatched: listing.vacant,
        };
        look.unmatched.retain(|pattern| !self.knows(pattern));
        for task in &plan.tasks {
            let skip_lines = if is_skipping {
                u64::MAX
            } else {
                self.options.skip.lines
            };
            match self.store_file(task, skip_lines, observer)? {
                Ok(()) => {}
                Err(Obstacle::Moved) => return Ok(None),
                Err(Obstacle::Failed(error)) => look.errors.push(error),
            }
            if signals::is_stopping() {
                return Ok(Some(look));
            }
        }
        self.set_patterns(PatternState::Followed)?;
        Ok(Some(look))
    }

    fn survey(&self, listing: &Listing) -> Option<(Plan, Departures)> {
        let planner = Planner {
            ledger: &self.ledger,
            patterns: &self.patterns,
            listing,
            begins_with_nul: self.begins_with_nul(),
        };
        let plan = planner.plan().ok()?;
        let mut departures = Departures::default();
        // A file that cannot be read may be the one that has the content.
        if listing.errors.is_empty() && plan.errors.is_empty() {
            departures = Departures::find(&self.ledger, &self.patterns, listing, &plan);
        }
        if plan.has_met_strangers || !departures.changes.is_empty() {
            // A listing takes time, and can miss a file that is being renamed.
            let later = Listing::of(&self.patterns);
            if !planner.confirm(&plan, &later) {
                return None;
            }
            if !later.agrees_with(listing) {
                departures = Departures::default();
            }
        }
        Some((plan, departures))
    }

    /// Returns whether this is a first run that passes over what the files hold.
    fn record_patterns(&mut self, plan: &Plan) -> Result<bool> {
        let states = self
            .patterns
            .iter()
            .map(|it| self.ledger.patterns.get(it).copied());
        let states: Vec<_> = states.collect();
        let is_first_run = states.contains(&Some(PatternState::Skipping))
            || (states.iter().all(Option::is_none) && plan.numbers.is_empty());
        let is_skipping = is_first_run && self.origin == Origin::End;
        if states.contains(&None) {
            self.commit(&spent_patterns(&self.ledger, &self.patterns))?;
        }
        self.set_patterns(match is_skipping {
            true => PatternState::Skipping,
            false => PatternState::Followed,
        })?;
        Ok(is_skipping)
    }

    fn set_patterns(&mut self, state: PatternState) -> Result<()> {
        let mut changes = Vec::new();
        for pattern in &self.patterns {
            if self.ledger.patterns.get(pattern) != Some(&state) {
                changes.push(Change::Pattern(pattern.clone(), Some(state)));
            }
        }
        self.commit(&changes)
    }

    /// Commits changes that come with no events, as many at a time as fit.
    fn commit(&mut self, changes: &[Change]) -> Result<()> {
        let size = |bookmarks: &[Bookmark]| -> usize {
            let values = bookmarks.iter().flat_map(|it| &it.value).map(Vec::len);
            let keys = bookmarks
                .iter()
                .map(|it| it.key.len() + BOOKMARK_FRAMING_BYTES);
            values.chain(keys).sum()
        };
        let mut batch = Vec::new();
        for change in changes {
            let bookmarks = self.ledger.bookmarks_for(change);
            if size(&batch) + size(&bookmarks) > COMMIT_BOOKMARK_BYTES {
                self.commit_batch(std::mem::take(&mut batch))?;
            }
            batch.extend(bookmarks);
        }
        self.commit_batch(batch)
    }

    fn commit_batch(&mut self, next: Vec<Bookmark>) -> Result<()> {
        if next.is_empty() {
            return Ok(());
        }
        let nothing = NewEvents {
            frames: &mut Frames::default(),
            source: None,
            is_indivisible: false,
            obeys_mode: false,
        };
        let expected = self.ledger.current(&next);
        self.destination
            .commit(nothing, &expected, |_| next.clone())?;
        next.into_iter().try_for_each(|it| self.ledger.apply(it))
    }
}

/// About how many bytes the files that `tail` follows into this queue hold beyond what is stored. `None` if it has
/// never run. No file is opened, so one that has been copied or compressed since the last look counts in full.
pub fn bytes_behind(queue: &Queue) -> Result<Option<u64>> {
    let ledger = Ledger::new(queue.peek_bookmarks(Reader::Tail)?)?;
    if ledger.patterns.is_empty() {
        return Ok(None);
    }
    let patterns: Vec<_> = ledger.patterns.into_keys().collect();
    let by_identity: HashMap<_, _> = ledger.files.values().map(|it| (it.identity, it)).collect();
    let mut bytes = 0;
    for file in Listing::of(&patterns).files {
        bytes += match by_identity.get(&file.identity) {
            Some(progress) => progress.unstored_bytes(file.stamp),
            None => file.stamp.size,
        };
    }
    Ok(Some(bytes))
}
