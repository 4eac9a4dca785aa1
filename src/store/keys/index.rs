//! The index of the keys lane: a chain of sorted runs, and after them a short tail that is read from the lane itself.
//!
//! It is used only under the write lock, covers only committed frames, and is never synced. Whatever a crash leaves
//! of it is either sound or fails a checksum, and is then made again from the lane.

use super::Digest;
use super::run::{self, Coverage, Entry, FramePlace, IndexRun, RunError};
use crate::error::{Error, Kind, Result};
use crate::event::Lane;
use crate::store::disk::{Folder, is_misplaced};
use crate::store::{Owner, Pos, State, Store};

const FOLDER: &str = "key-index";
const RECORD_VERSION: u8 = 1;
/// How many entries are sorted in memory at once.
const MAX_SORTED_ENTRIES: usize = 1 << 18;
/// A run is merged with the newer ones once they have this many times its entries.
const MERGE_RATIO: u64 = 3;
/// No merge makes a larger run, which bounds how long one holds the lock.
const MAX_RUN_ENTRIES: u64 = 1 << 24;
/// Each damaged run is replaced when it is met. Meeting more than this means that the new ones are damaged too.
const MAX_DAMAGED_RUNS: usize = 64;

/// A frame that has a key which begins like one of the digests.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub frame: Pos,
    /// Which of the digests.
    pub digest: usize,
}

/// Every frame that may hold one of `digests`. `state` is a transaction's, and its keys lane is as it was committed.
pub fn candidates(store: &Store, state: &mut State, digests: &[Digest]) -> Result<Vec<Candidate>> {
    let lineage = lineage_of(state);
    let mut wanted: Vec<(u64, usize)> = digests.iter().map(run::prefix_of).zip(0..).collect();
    wanted.sort_unstable();
    for _ in 0..MAX_DAMAGED_RUNS {
        let mut index = Index::open(store, state, lineage)?;
        match index.catch_up().and_then(|()| index.search(&wanted)) {
            Ok(found) => return Ok(found),
            Err(RunError::Damaged(name)) => index.folder()?.remove(&name)?,
            Err(RunError::Other(error)) => return Err(error),
        }
    }
    let path = store.folder.path().join(FOLDER);
    let message = format!("what is written to {} cannot be read back", path.display());
    Err(Error::failed(message).hint("check the disk"))
}

pub fn remove(store: &Store) -> Result<()> {
    if let Some(folder) = open_folder(store)? {
        for name in folder.list()? {
            remove_file(&folder, &name)?;
        }
    }
    Ok(())
}

fn open_folder(store: &Store) -> Result<Option<Folder>> {
    store
        .folder
        .clearing(FOLDER, || store.folder.folder(FOLDER))
}

/// A folder that somebody has put in the index is left there.
fn remove_file(folder: &Folder, name: &str) -> Result<()> {
    match folder.remove(name) {
        Err(error) if is_misplaced(&error) => Ok(()),
        other => other,
    }
}

/// Sees to it that none of the runs there are now is ever used.
pub fn disown(state: &mut State) {
    state.set_record(Owner::Dedup, None);
}

/// A random number that the state and the runs share. A state that was rebuilt or restored has none, and its lane may
/// have other frames in the places that old runs name.
fn lineage_of(state: &mut State) -> u64 {
    if let Some(lineage) = state.decode_record(Owner::Dedup, RECORD_VERSION) {
        return lineage;
    }
    let lineage = fastrand::u64(..);
    state.encode_record(Owner::Dedup, RECORD_VERSION, Some(&lineage));
    lineage
}

struct Index<'a> {
    store: &'a Store,
    state: &'a State,
    lineage: u64,
    /// `None` until there has been a run.
    folder: Option<Folder>,
    /// Oldest first. Together they cover the lane from its start to `covered`.
    runs: Vec<IndexRun>,
    covered: FramePlace,
    /// The entries of the frames from `covered` on.
    tail: Vec<Entry>,
}

impl<'a> Index<'a> {
    /// Keeps the runs that cover the lane from its start with no hole, and removes every other file.
    fn open(store: &'a Store, state: &'a State, lineage: u64) -> Result<Self> {
        let lane = state.lane(Lane::Keys);
        let mut index = Self {
            store,
            state,
            lineage,
            folder: open_folder(store)?,
            runs: Vec::new(),
            covered: FramePlace::of(lane.start),
            tail: Vec::new(),
        };
        let Some(folder) = &index.folder else {
            return Ok(index);
        };
        let mut runs = Vec::new();
        for name in folder.list()? {
            match IndexRun::named(&name, store.surroundings().key_block_bytes) {
                Some(run) => runs.push(run),
                None => remove_file(folder, &name)?,
            }
        }
        // A merge that was interrupted leaves its parts beside their sum, which is the one to keep.
        runs.sort_by_key(|run| (run.covers.from, std::cmp::Reverse(run.covers.to)));
        for run in runs {
            let covers = run.covers;
            if covers.lineage == lineage
                && (covers.from..covers.to).contains(&index.covered)
                && covers.to <= FramePlace::of(lane.end)
            {
                index.covered = covers.to;
                index.runs.push(run);
            } else {
                folder.remove(&run.name())?;
            }
        }
        Ok(index)
    }

    fn folder(&mut self) -> Result<Folder> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => self.store.folder.ensure_folder(FOLDER)?,
        };
        Ok(self.folder.insert(folder).clone())
    }

    /// Reads the frames that no run covers, and makes runs of them unless they are few.
    fn catch_up(&mut self) -> run::Result<()> {
        let mut scanner = self.store.scan(Lane::Keys, self.state)?;
        scanner.seek(self.covered.pos(), self.state.lane(Lane::Keys).end);
        let mut tail_bytes = 0;
        let mut tail_end = self.covered;
        while let Some(frame) = self.store.next_key_frame(&mut scanner)? {
            let place = FramePlace::of(frame.span.start());
            for digest in &frame.payload.digests {
                let prefix = run::prefix_of(digest);
                self.tail.push(Entry { prefix, place });
            }
            tail_bytes += frame.span.bytes();
            tail_end = FramePlace::of(frame.span.end());
            if self.tail.len() >= MAX_SORTED_ENTRIES {
                self.make_run_of_tail(tail_end)?;
                tail_bytes = 0;
            }
        }
        // Every lookup reads the tail, so a large one becomes a run.
        if tail_bytes >= self.store.surroundings().key_tail_bytes {
            self.make_run_of_tail(tail_end)?;
        }
        Ok(())
    }

    fn make_run_of_tail(&mut self, to: FramePlace) -> run::Result<()> {
        let folder = self.folder()?;
        let covers = Coverage {
            lineage: self.lineage,
            from: self.covered,
            to,
        };
        self.tail.sort_unstable();
        let block_bytes = self.store.surroundings().key_block_bytes;
        let run = IndexRun::write(&folder, covers, block_bytes, &self.tail)?;
        self.runs.push(run);
        self.tail.clear();
        self.covered = to;
        match self.merge_newest(&folder) {
            // The parts still serve, and there may be room enough for new events.
            Err(RunError::Other(error)) if error.kind == Kind::DiskFull => Ok(()),
            other => other,
        }
    }

    fn merge_newest(&mut self, folder: &Folder) -> run::Result<()> {
        let Some(first) = first_to_merge(&self.runs) else {
            return Ok(());
        };
        let start = FramePlace::of(self.state.lane(Lane::Keys).start);
        let merged = IndexRun::merge(folder, &self.runs[first..], start)?;
        for part in self.runs.split_off(first) {
            folder.remove(&part.name())?;
        }
        self.runs.push(merged);
        Ok(())
    }

    /// `wanted` has the prefix and the number of each digest, in order.
    fn search(&self, wanted: &[(u64, usize)]) -> run::Result<Vec<Candidate>> {
        let mut found = Vec::new();
        let mut add = |place: FramePlace, digest: usize| {
            let frame = place.pos();
            found.push(Candidate { frame, digest });
        };
        for entry in &self.tail {
            let first = wanted.partition_point(|(prefix, _)| *prefix < entry.prefix);
            let alike = wanted[first..].iter();
            for (_, digest) in alike.take_while(|(prefix, _)| *prefix == entry.prefix) {
                add(entry.place, *digest);
            }
        }
        if let Some(folder) = &self.folder {
            for run in &self.runs {
                let mut cursor = run.cursor(folder)?;
                for (prefix, digest) in wanted {
                    cursor.find(*prefix, |place| add(place, *digest))?;
                }
            }
        }
        Ok(found)
    }
}

/// The oldest run that should be merged with all those after it.
fn first_to_merge(runs: &[IndexRun]) -> Option<usize> {
    let mut newer_entries = 0;
    let mut first = None;
    for (n, run) in runs.iter().enumerate().rev() {
        if run.entries + newer_entries > MAX_RUN_ENTRIES {
            break;
        }
        if newer_entries > 0 && run.entries * MERGE_RATIO <= newer_entries {
            first = Some(n);
        }
        newer_entries += run.entries;
    }
    first
}
