//! Storing what files have gained, exactly once, through rotation.
//!
//! Each look lists the files, gathers facts about them ([`survey`]), matches them with the queue's bookmarks
//! ([`decision`]), and stores what is new ([`storing`]). No lock is held between commits. A commit fails if another
//! process has moved one of its bookmarks, and the look then begins again.

mod backlog;
mod batch;
mod beside;
mod carry_over;
mod clock;
mod content;
mod decision;
mod departures;
mod destination;
mod evidence;
mod facts;
mod feed;
mod fingerprint;
mod header;
mod ledger;
mod listing;
mod names;
mod observer;
mod plan;
mod rivals;
mod storing;
mod survey;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

pub use self::backlog::Backlog;
use self::batch::Batch;
use self::carry_over::{CarryOver, Reading};
pub use self::clock::Clock;
use self::clock::SystemClock;
use self::content::Obstacle;
use self::decision::ROTATION_WAIT;
pub use self::departures::Loss;
use self::departures::{Departures, spent_patterns};
pub use self::destination::Destination;
use self::evidence::Examiner;
use self::ledger::{Change, KnownCopy, Ledger, PatternState};
pub use self::listing::Pattern;
use self::listing::{Listing, Patterns};
pub use self::observer::Observer;
use self::plan::Plan;
pub use self::rivals::Rivals;
use self::survey::Survey;
use super::stream::ReadOptions;
use crate::error::{Error, Kind, Result};
use crate::queue::{Frames, NewEvents};
use crate::sys::signals;

/// How often a look begins again because files are being rotated, and how long it waits each time.
const MAX_RESTARTS: u32 = 50;
const RESTART_WAIT: Duration = Duration::from_millis(20);
const CHANGES_PER_COMMIT: usize = 10_000;

/// Where a first run begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Start,
    End,
}

/// What a look could not do. Each is tried again at the next.
#[derive(Default)]
pub struct Look {
    /// Each is about one file or folder.
    pub errors: Vec<Error>,
    /// The patterns that cover no file, and never have.
    pub unmatched: Vec<Pattern>,
}

/// How one try at a look ended.
enum Try {
    Done(Look),
    /// A rotation or its writer may be about to take a step that changes what is to be stored.
    TooEarly,
    /// A file was renamed or truncated meanwhile.
    Disturbed,
}

pub struct Tail<D> {
    pub destination: D,
    pub clock: Box<dyn Clock>,
    pub rivals: Rivals,
    options: ReadOptions,
    patterns: Patterns,
    origin: Origin,
    ledger: Ledger,
    batch: Batch,
}

impl<D: Destination> Tail<D> {
    /// `options.skip.lines` are passed over in every file that a pattern covers.
    pub fn new(
        mut destination: D,
        patterns: Vec<Pattern>,
        origin: Origin,
        options: ReadOptions,
    ) -> Result<Self> {
        Ok(Self {
            ledger: Ledger::new(destination.positions()?)?,
            destination,
            clock: Box::new(SystemClock),
            rivals: Rivals::default(),
            options,
            patterns: Patterns::new(patterns),
            origin,
            batch: Batch::default(),
        })
    }

    /// The patterns that cover a file that has been read before.
    pub fn known_patterns(&self) -> BTreeSet<&Pattern> {
        let paths = self
            .ledger
            .files
            .values()
            .flat_map(|it| [&it.path, &it.log]);
        paths
            .flat_map(|path| self.patterns.covering(path))
            .collect()
    }

    /// Stores all that the files have gained.
    pub fn look(&mut self, observer: &mut impl Observer) -> Result<Look> {
        let mut restarts = 0;
        let mut may_wait = true;
        while restarts < MAX_RESTARTS {
            self.batch = Batch::default();
            match self.try_look(may_wait, observer) {
                Ok(Try::Done(look)) => return Ok(look),
                Ok(Try::TooEarly) => {
                    may_wait = false;
                    self.clock.sleep(ROTATION_WAIT);
                }
                Ok(Try::Disturbed) => {
                    restarts += 1;
                    self.clock.sleep(RESTART_WAIT);
                }
                Err(error) if error.kind == Kind::Busy => {
                    let ledger = Ledger::new(self.destination.positions()?)?;
                    if ledger.agrees_with(&self.ledger) {
                        return Err(error);
                    }
                    // Another `tail` has stored something, so between them they are making progress.
                    self.ledger = ledger;
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::new(
            Kind::Busy,
            "the files keep being renamed or truncated",
        ))
    }

    fn begins_with_nul(&self) -> bool {
        self.options.encoding == Some(encoding_rs::UTF_16BE)
    }

    fn try_look(&mut self, may_wait: bool, observer: &mut impl Observer) -> Result<Try> {
        let mut listing = Listing::of(&self.patterns.all);
        beside::add_files_beside(&mut listing, &self.ledger, &self.patterns);
        let Some((plan, departures)) = self.survey(&listing) else {
            return Ok(Try::Disturbed);
        };
        let is_skipping = self.record_patterns(&plan)?;
        let carry_overs = plan
            .logs
            .iter()
            .map(|(newest, _)| CarryOver::after(newest.map(|it| &self.ledger.files[&it])));
        let carry_overs: Vec<_> = carry_overs.collect();
        for path in &plan.doubtful_heirs {
            observer.lost(&Loss::doubt(path));
        }
        // Heirs are recorded before any new file is, so that a crash cannot leave a file with two bookmarks.
        self.commit(&plan.changes)?;
        self.commit(&departures.changes)?;
        for loss in &departures.losses {
            observer.lost(loss);
        }
        let mut errors = plan.errors.clone();
        let mut contested = self.rivals.contested_files(&plan, &self.ledger);
        let mut is_too_early = !plan.undecided_logs.is_empty();
        for ((_, tasks), mut carry_over) in plan.logs.iter().zip(carry_overs) {
            for (index, task) in tasks.iter().enumerate() {
                if let Some(refusal) = contested.remove(&task.file.path) {
                    // The input keeps this among its own troubles, which end when its settings change.
                    listing.errors.push(refusal);
                    break;
                }
                if plan.undecided_logs.contains(&task.log) && !is_skipping {
                    break;
                }
                let skip_lines = match (is_skipping, task.file.is_beside) {
                    (true, _) => u64::MAX,
                    (false, true) => 0,
                    (false, false) => self.options.skip.lines,
                };
                match self.store_file(
                    task,
                    tasks.get(index + 1),
                    skip_lines,
                    &mut carry_over,
                    observer,
                )? {
                    // Waiting keeps its last line ahead of the lines of newer files.
                    Ok(Reading::AwaitsWriter) if may_wait => {
                        is_too_early = true;
                        break;
                    }
                    Ok(_) => {}
                    Err(Obstacle::Moved) => {
                        return self.commit_batch(observer).map(|()| Try::Disturbed);
                    }
                    Err(Obstacle::Failed(error)) => {
                        errors.insert(task.file.path.clone(), error);
                        carry_over.drop_text();
                    }
                }
                if signals::is_stopping() {
                    return self
                        .commit_batch(observer)
                        .map(|()| Try::Done(Look::default()));
                }
            }
        }
        self.commit_batch(observer)?;
        if is_too_early && may_wait {
            return Ok(Try::TooEarly);
        }
        self.record_copies(&plan)?;
        self.record_troubles(&errors)?;
        self.set_patterns(PatternState::Followed)?;
        let mut unmatched = listing.vacant;
        if !unmatched.is_empty() {
            let known = self.known_patterns();
            unmatched.retain(|pattern| !known.contains(pattern));
        }
        Ok(Try::Done(Look {
            errors: listing
                .errors
                .into_iter()
                .chain(errors.into_values())
                .collect(),
            unmatched,
        }))
    }

    /// `None` if a rotation got in the way.
    fn survey(&self, listing: &Listing) -> Option<(Plan, Departures)> {
        let survey = Survey {
            ledger: &self.ledger,
            patterns: &self.patterns,
            listing,
            examiner: Examiner {
                begins_with_nul: self.begins_with_nul(),
            },
            clock: self.clock.as_ref(),
        };
        let plan = survey.plan().ok()?;
        let mut departures = Departures::default();
        // A file that cannot be read may be the one that has the content.
        let is_all_readable = listing.errors.is_empty() && plan.errors.is_empty();
        // A bookmark that is gone raises no doubt, so it stays until the doubt has been told and its file recorded.
        let mut tasks = plan.logs.iter().flat_map(|(_, tasks)| tasks);
        if is_all_readable && tasks.all(|it| it.doubtful_bytes == 0) {
            departures = Departures::find(&self.ledger, &self.patterns, listing, &plan);
        }
        if plan.has_met_strangers || !departures.changes.is_empty() {
            // A listing takes time, and can miss a file that is being renamed.
            let later = Listing::of(&self.patterns.all);
            if !survey.confirm(&plan, &later) {
                return None;
            }
            if !listing.agrees_with(&later) {
                departures = Departures::default();
            }
        }
        Some((plan, departures))
    }

    /// Remembers the copies whose originals are stored, so that they stay copies when those have gone.
    fn record_copies(&mut self, plan: &Plan) -> Result<()> {
        let files = self.ledger.files.values().filter(|it| !it.is_gone);
        let by_identity: HashMap<_, _> = files.map(|it| (it.identity, it)).collect();
        let mut changes = Vec::new();
        for (copy, original) in &plan.copies {
            if by_identity.get(original).is_some_and(|it| it.is_caught_up) {
                let known = KnownCopy {
                    path: copy.path.clone(),
                    stamp: copy.stamp,
                };
                changes.push(Change::Copy(copy.identity, Some(known)));
            }
        }
        self.commit(&changes)
    }

    /// Keeps what `status --check` is to say of the files that could not be stored.
    fn record_troubles(&mut self, errors: &BTreeMap<String, Error>) -> Result<()> {
        let mut changes = Vec::new();
        for path in self.ledger.troubles.keys() {
            if !errors.contains_key(path)
                && (self.patterns.cover(path) || Path::new(path).try_exists().is_ok_and(|it| !it))
            {
                changes.push(Change::Trouble(path.clone(), None));
            }
        }
        for (path, error) in errors {
            let words = with_hint(error);
            if self.ledger.troubles.get(path) != Some(&words) {
                changes.push(Change::Trouble(path.clone(), Some(words)));
            }
        }
        self.commit(&changes)
    }

    /// Returns whether this is a first run that passes over what the files hold.
    fn record_patterns(&mut self, plan: &Plan) -> Result<bool> {
        let states = self
            .patterns
            .all
            .iter()
            .map(|it| self.ledger.patterns.get(it).copied());
        let states: Vec<_> = states.collect();
        let is_first_run = states.contains(&Some(PatternState::Skipping))
            || (states.iter().all(Option::is_none) && plan.numbers.is_empty());
        let is_skipping = is_first_run && self.origin == Origin::End;
        if states.contains(&None) {
            self.commit(&spent_patterns(&self.ledger, &self.patterns.all))?;
        }
        self.set_patterns(match is_skipping {
            true => PatternState::Skipping,
            false => PatternState::Followed,
        })?;
        Ok(is_skipping)
    }

    fn set_patterns(&mut self, state: PatternState) -> Result<()> {
        let mut changes = Vec::new();
        for pattern in &self.patterns.all {
            if self.ledger.patterns.get(pattern) != Some(&state) {
                changes.push(Change::Pattern(pattern.clone(), Some(state)));
            }
        }
        self.commit(&changes)
    }

    /// Commits changes that come with no events.
    fn commit(&mut self, changes: &[Change]) -> Result<()> {
        for some in changes.chunks(CHANGES_PER_COMMIT) {
            let next = self.ledger.bookmarks_for(some);
            let nothing = NewEvents {
                frames: &mut Frames::default(),
                source: None,
                is_indivisible: false,
                obeys_mode: false,
            };
            let expected = self.ledger.current(&next);
            self.destination
                .commit(nothing, &expected, |_| next.clone())?;
            next.into_iter().try_for_each(|it| self.ledger.apply(it))?;
        }
        Ok(())
    }
}

/// An error and its cure, on one line.
pub fn with_hint(error: &Error) -> String {
    match &error.hint {
        Some(hint) => format!("{error}; {hint}"),
        None => error.to_string(),
    }
}
