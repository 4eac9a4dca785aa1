//! `folder`: whole files, each stored once, and then moved or deleted.
//!
//! A file's events are committed with a [`Mark`] that says which file they are from. The file is then removed, the
//! removal is made durable, and only then is the mark forgotten. So after a crash, a file that has a mark is removed
//! without being stored again.

mod batch;
mod destination;
mod listing;
mod mark;
mod media_type;
mod removal;
mod version;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use self::batch::{Batch, Reading};
pub use self::destination::Destination;
use self::listing::Listed;
pub(super) use self::listing::{AS_A_SHELL, Glob};
pub use self::mark::Mark;
use self::mark::{Marks, Stage};
use self::removal::Removal;
use self::version::Version;
use super::input::{Collected, Input, anchored};
use crate::config::{Settings, Start, setting};
use crate::error::{Error, Result};
use crate::output::own_files::is_part_of_spool;
use crate::source::Ingest;
use crate::source::stream::ReadOptions;

/// The most files in one commit.
const BATCH_FILES: usize = 2000;
/// How long a follower leaves a file that it could not store, unless the file changes.
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Folder {
    glob: Glob,
    removal: Removal,
    settle: Duration,
    start: Start,
    options: ReadOptions,
    refused: BTreeMap<PathBuf, Refused>,
}

/// A file that could not be stored.
struct Refused {
    version: Version,
    at: Instant,
    why: Error,
}

pub fn open(settings: &Settings, options: ReadOptions) -> Result<Box<dyn Input>> {
    Ok(Box::new(Folder::new(settings, options)?))
}

impl Input for Folder {
    fn collect(
        &mut self,
        ingest: &mut Ingest,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Collected> {
        self.take_all(ingest, should_stop)
    }

    fn reach(&mut self) -> Result<()> {
        let folders = self.glob.folders()?;
        if let Some(folder) = folders.iter().find(|folder| is_part_of_spool(folder)) {
            let message = format!("it covers {}, which is part of a spool", folder.display());
            return Err(Error::failed(message).hint("name a folder for these files alone"));
        }
        self.removal.check(&folders)
    }
}

impl Folder {
    pub fn new(settings: &Settings, options: ReadOptions) -> Result<Self> {
        let written = settings.text(&setting::FOLDER).unwrap_or_default();
        let glob = Glob::new(&anchored(settings, &setting::FOLDER, written)?);
        Ok(Self {
            glob: glob.map_err(|error| settings.locate(&setting::FOLDER, error))?,
            removal: match settings.path(&setting::MOVE_TO) {
                Some(folder) => Removal::MoveTo(folder),
                None => Removal::Delete,
            },
            settle: settings.value(&setting::SETTLE).0,
            start: settings.value(&setting::START),
            options,
            refused: BTreeMap::new(),
        })
    }

    pub fn take_all(
        &mut self,
        queue: &mut impl Destination,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Collected> {
        self.reach()?;
        self.refused.retain(|_, it| it.at.elapsed() < RETRY_AFTER);
        let mut troubles = BTreeMap::new();
        // Files that come meanwhile are left for the next time, so that this ends.
        let settled_at = SystemTime::now() - self.settle;
        self.finish_earlier_run(queue, &mut troubles)?;
        let mut last = None;
        'listings: loop {
            let mut listing = self.glob.oldest(last.as_ref(), settled_at, &mut troubles)?;
            for files in listing.files.chunks(BATCH_FILES) {
                if should_stop() {
                    break 'listings;
                }
                self.take(files, queue, should_stop, &mut troubles)?;
            }
            if listing.is_whole {
                break;
            }
            last = listing.files.pop();
        }
        Ok(Collected {
            troubles: troubles.into_values().collect(),
        })
    }

    /// Removes the files that are stored already. If there has been no run, it records that there has.
    fn finish_earlier_run(
        &self,
        queue: &mut impl Destination,
        troubles: &mut BTreeMap<PathBuf, Error>,
    ) -> Result<()> {
        let _turn = queue.take_turn()?;
        let mut marks = Marks::read(queue, &self.glob)?;
        if marks.is_first_run {
            let mut passed_over = Vec::new();
            if self.start == Start::End {
                self.glob.each(troubles, |path, metadata| {
                    let mark = Mark::new(&path, Version::of(metadata), 0, Stage::PassedOver);
                    passed_over.push((path, mark));
                })?;
            }
            marks.record_first_run(queue, &self.glob, passed_over)?;
        }
        self.remove_stored(&mut marks, queue, troubles)
    }

    fn take(
        &mut self,
        files: &[Listed],
        queue: &mut impl Destination,
        should_stop: &dyn Fn() -> bool,
        troubles: &mut BTreeMap<PathBuf, Error>,
    ) -> Result<()> {
        // Another process may have taken some of them since they were listed, so each is looked at afresh.
        let _turn = queue.take_turn()?;
        let mut marks = Marks::read(queue, &self.glob)?;
        let mut batch = Batch::new(&self.options, queue.max_bytes());
        let mut outcome = Ok(());
        for file in files {
            let refused = self.refused.get(&file.path);
            if let Some(refused) = refused.filter(|it| it.version == file.version) {
                troubles.insert(file.path.clone(), refused.why.clone());
                continue;
            }
            match batch.add(file, &mut marks, queue, should_stop) {
                Ok(Reading::Done) => {}
                Ok(Reading::Stopped) => break,
                Ok(Reading::Refused(why)) => {
                    troubles.insert(file.path.clone(), why.clone());
                    let refused = Refused {
                        version: file.version,
                        at: Instant::now(),
                        why,
                    };
                    self.refused.insert(file.path.clone(), refused);
                }
                Err(error) => {
                    outcome = Err(error);
                    break;
                }
            }
        }
        let outcome = outcome.and_then(|()| batch.commit(&mut marks, queue));
        // A queue that filled up may have taken some.
        let removed = self.remove_stored(&mut marks, queue, troubles);
        outcome.and(removed)
    }

    fn remove_stored(
        &self,
        marks: &mut Marks,
        queue: &mut impl Destination,
        troubles: &mut BTreeMap<PathBuf, Error>,
    ) -> Result<()> {
        let mut stored = Vec::new();
        let mut finished = Vec::new();
        for (path, mark) in &marks.files {
            if !mark.is_folder_in_place(path) && mark.has_left(path) {
                continue;
            }
            if mark.stage == Stage::Stored {
                stored.push((path.as_path(), mark));
            } else if mark.has_left(path) {
                finished.push(path.clone());
            }
        }
        finished.extend(self.removal.remove_all(&stored, troubles)?);
        marks.forget(queue, finished)
    }
}
